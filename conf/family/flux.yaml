defaults: [dlio, _self_]

accelerators:
  b200: {batch_size: 48, computation_time: 1.35}
  mi355: {batch_size: 72, computation_time: 2.025}

model:
  name: flux

dataset:
  format: parquet
  num_files_train: 4296
  num_samples_per_file: 288
  record_length_bytes: 2164832
  parquet:
    columns:  # float32
      - {name: t5_encodings, size: 524328}
      - {name: clip_encodings, size: 409}
      - {name: mean, size: 8232}
      - {name: logvar, size: 8232}
      - {name: timestamp, size: 7}

reader:
  read_threads: 8
  file_shuffle: true
