defaults: [dlio, _self_]

accelerators:
  a100: {batch_size: 1, computation_time: 0.00551}
  h100: {batch_size: 1, computation_time: 0.00350}

model:
  name: cosmoflow

dataset:
  num_files_train: 524288
  record_length_bytes: 2828486
  record_length_bytes_stdev: 71311

reader:
  read_threads: 4
  file_shuffle: true
  sample_shuffle: true

train:
  epochs: 5

metric:
  au: 0.70
