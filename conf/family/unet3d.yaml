defaults: [dlio, _self_]

accelerators:
  a100: {batch_size: 7, computation_time: 0.636}
  h100: {batch_size: 7, computation_time: 0.323}
  b200: {batch_size: 7, computation_time: 0.162}

workflow:
  checkpoint: true

model:
  name: unet3d
  model_size_bytes: 499153191

dataset:
  format: npz
  num_files_train: 168
  record_length_bytes: 146600628
  record_length_bytes_stdev: 68341808
  record_length_bytes_resize: 2097152

reader:
  read_threads: 4
  file_shuffle: true
  sample_shuffle: true

train:
  epochs: 5

checkpoint:
  checkpoint_after_epoch: 5
  epochs_between_checkpoints: 2
