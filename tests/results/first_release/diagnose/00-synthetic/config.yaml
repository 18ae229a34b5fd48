workload:
  name: resnet50
  workflow:
    generate_data: true
    train: true
    evaluation: false
    checkpoint: false
  model:
    name: resnet50
    model_size_bytes: 102400000
  dataset:
    format: npy
    reader: null
    data_folder: null
    node_local: false
    content: noise
    num_files_train: 64
    num_files_eval: 0
    num_samples_per_file: null
    num_subfolders_train: 32
    num_subfolders_eval: 32
    file_prefix: img
    record_length_bytes: 4000
    record_length_bytes_stdev: 0
    record_length_bytes_resize: 150528
    record_dims: []
    record_element_type: uint8
    compression: none
    compression_level: 4
    byte_shuffle: false
    chunk_samples: null
    chunk_shape: null
    dlio_layout: false
    key: null
    label_key: null
    sample_axis: auto
  reader:
    data_loader: synthetic
    loader: null
    batch_size: 2
    batch_size_eval: 64
    read_threads: null
    computation_threads: null
    prefetch_size: 1
    transfer_size: 4194304
    access: null
    file_shuffle: true
    sample_shuffle: true
    shuffle_size: null
    decode: false
    checksum: false
    cache: keep
    flush_command: null
    layout: NHWC
    dtype: null
    on_error: stop
    preprocess_time:
      mean: 0.0
      stdev: 0.0
    transforms: []
    transforms_eval: []
    timeout: 300.0
  train:
    epochs: 1
    computation_time:
      mean: 0.002
      stdev: 0.0
    seed: 123
    seed_change_epoch: true
    total_training_steps: 8
    duration: null
  evaluation:
    eval_time:
      mean: 0.065
      stdev: 0.0
    eval_after_epoch: 1
    epochs_between_evals: 1
  checkpoint:
    checkpoint_folder: checkpoints
    checkpoint_after_epoch: 1
    epochs_between_checkpoints: 1
    steps_between_checkpoints: null
    num_checkpoints_write: 1
    num_checkpoints_read: 0
    recovery_rank_shift: false
    keep_files: false
  metric:
    au: 0.9
task: run
accelerator: v100
size: quick
data: null
output: diagnose
results: []
verify: false
strict: false
trace: false
repeats: 1
resume: false
accelerators_per_rank: 1
max_accelerators_per_rank: 64
per_rank_files: null
feed: null
compute: emulated
changes:
  workload.dataset.format:
  - jpeg
  - npy
  workload.dataset.content:
  - photo
  - noise
  workload.dataset.num_files_train:
  - null
  - 64
  workload.dataset.record_length_bytes:
  - 110000
  - 4000
  workload.dataset.record_length_bytes_stdev:
  - 40000
  - 0
  workload.reader.data_loader:
  - tf_native
  - synthetic
  workload.reader.batch_size:
  - 64
  - 2
  workload.reader.prefetch_size:
  - null
  - 1
  workload.reader.decode:
  - true
  - false
  workload.train.epochs:
  - 2
  - 1
  workload.train.computation_time.mean:
  - 0.195
  - 0.002
  workload.train.total_training_steps:
  - null
  - 8
warnings: []
