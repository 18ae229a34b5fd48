# What DLIO does where a workload is silent. Its presets and its users' files start from here.
workflow:
  generate_data: false

model:
  model_size_bytes: 10240

dataset:
  format: tfrecord
  content: noise
  dlio_layout: true
  num_files_train: 8
  num_samples_per_file: 1

reader:
  data_loader: native
  decode: false
  read_threads: 1
  file_shuffle: false
  sample_shuffle: false
