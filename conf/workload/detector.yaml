# Detector frames: uint32 counts in HDF5, with shuffle and gzip
name: detector
size: quick
accelerator: none  # no step time has been published, so it reads as fast as it can

model:
  name: detector

dataset:
  format: hdf5
  content: counts
  num_samples_per_file: 32
  record_dims: [512, 512]
  record_element_type: uint32
  record_length_bytes: 1048576
  compression: gzip
  byte_shuffle: true
  chunk_samples: 1

reader:
  data_loader: native
  batch_size: 8
  batch_size_eval: 8

train:
  epochs: 2
