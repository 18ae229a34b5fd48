# Image classification from JPEG class directories.
size: quick
accelerator: v100

dataset:
  format: jpeg
  content: photo
  num_subfolders_train: 32
  num_subfolders_eval: 32
  record_length_bytes: 110000
  record_length_bytes_stdev: 40000

reader:
  data_loader: tf_native

train:
  epochs: 2
