# @package _global_
# Read from the storage: the dataset leaves the page cache before each epoch.
workload:
  reader:
    cache: evict
