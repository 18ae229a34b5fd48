defaults: [dlio, _self_]

accelerators:
  v100: {batch_size: 64, computation_time: 0.195}
  a100: {batch_size: 400, computation_time: 0.435}
  h100: {batch_size: 400, computation_time: 0.224}

model:
  name: resnet50

dataset:
  num_files_train: 1024
  num_samples_per_file: 1251
  record_length_bytes: 114660.07
  record_length_bytes_resize: 150528

reader:
  read_threads: 8

train:
  epochs: 5
