# @package _global_
# For a storage result: 5 times the hosts' memory and 500 steps, in workload.dataset.data_folder.
size: full

workload:
  workflow:
    generate_data: true
  dataset:
    num_files_train: null  # chosen when the ranks and their memory are known
  reader:
    cache: evict  # a workload that reads with O_DIRECT keeps that
