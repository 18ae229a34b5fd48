defaults: [/family/dlio@_here_, _self_]

name: retinanet_b200
accelerator: b200
accelerators:
  b200: {batch_size: 24, computation_time: 0.04755}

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
