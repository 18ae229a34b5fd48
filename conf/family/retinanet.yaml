defaults: [dlio, _self_]

accelerators:
  b200: {batch_size: 24, computation_time: 0.04755}
  mi355: {batch_size: 32, computation_time: 0.0634}

model:
  name: retinanet

dataset:
  format: jpeg
  num_files_train: 1170301
  record_length_bytes: 322957

reader:
  read_threads: 8
  file_shuffle: true
  sample_shuffle: true

train:
  epochs: 8

metric:
  au: 0.85
