workload:
  name: resnet50_h100
  workflow:
    generate_data: true
    train: true
    evaluation: false
    checkpoint: false
  model:
    name: resnet50
    model_size_bytes: 10240
  dataset:
    format: npz
    reader: null
    data_folder: '2024_01'
    node_local: false
    content: noise
    num_files_train: null
    num_files_eval: 0
    num_samples_per_file: 8
    num_subfolders_train: 0
    num_subfolders_eval: 0
    file_prefix: img
    record_length_bytes: 1024
    record_length_bytes_stdev: 0
    record_length_bytes_resize: 150528
    record_dims: []
    record_element_type: uint8
    compression: none
    compression_level: 4
    byte_shuffle: false
    chunk_samples: null
    chunk_shape: null
    dlio_layout: true
    key: null
    label_key: null
    sample_axis: auto
  reader:
    data_loader: native
    loader: null
    batch_size: 2
    batch_size_eval: 1
    read_threads: 8
    computation_threads: null
    prefetch_size: null
    transfer_size: 4194304
    access: null
    file_shuffle: false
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
      mean: 0.001
      stdev: 0.0
    seed: 123
    seed_change_epoch: true
    total_training_steps: null
    duration: null
  evaluation:
    eval_time:
      mean: 0.0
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
accelerator: h100
size: quick
data: null
output: first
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
  size:
  - null
  - quick
  workload.workflow.generate_data:
  - false
  - true
  workload.dataset.format:
  - tfrecord
  - npz
  workload.dataset.data_folder:
  - null
  - '2024_01'
  workload.dataset.num_files_train:
  - 1024
  - null
  workload.dataset.num_samples_per_file:
  - 1251
  - 8
  workload.dataset.record_length_bytes:
  - 114660.07
  - 1024
  workload.reader.batch_size:
  - 400
  - 2
  workload.reader.sample_shuffle:
  - false
  - true
  workload.train.epochs:
  - 5
  - 1
  workload.train.computation_time.mean:
  - 0.224
  - 0.001
warnings:
- workload.reader.sample_shuffle=random shuffles by workload.train.seed, so that the run can be repeated.
