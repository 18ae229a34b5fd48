# @package _global_
# For a laptop: about 32 steps within about 2 GB. Large samples, files and checkpoints shrink to fit.
size: quick

workload:
  workflow:
    generate_data: true
  dataset:
    num_files_train: null  # chosen when the number of ranks is known
