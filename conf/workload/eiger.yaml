# Detector frames as an Eiger writes them: bitshuffle with LZ4, in data files behind a master
name: eiger
size: quick
accelerator: none  # no step time has been published, so it reads as fast as it can

model:
  name: detector

dataset:
  format: hdf5
  content: counts
  num_samples_per_file: 32
  samples_per_data_file: 16
  record_dims: [1065, 1030]
  record_element_type: uint32
  record_length_bytes: 4387800
  compression: bitshuffle_lz4
  chunk_samples: 1

reader:
  data_loader: native
  batch_size: 4
  batch_size_eval: 4

train:
  epochs: 2
