# Checkpoints alone, as MLPerf Storage writes them. Each model adds its shape and its parallelism.
defaults: [dlio, _self_]

workflow:
  train: false
  checkpoint: true

model:
  model_datatype: fp16
  optimizer_datatype: fp32
  transformer:
    vocab_size: 128256

checkpoint:
  time_between_checkpoints: 5
  num_checkpoints_write: 10
  num_checkpoints_read: 10
