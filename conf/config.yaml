# Each group is a folder beside this file, and each file in it a choice: workload=resnet50 loader=native.
# Where a group is null, the workload chooses, and a path tells its storage.
# `--cfg job` prints every key with its value.
defaults:
  - base
  - workload: null     # the dataset, how it is read, and the step times
  - format: null       # the class that reads the files
  - loader: null       # the class that makes the batches
  - accelerator: null  # the batch size and the step time
  - size: null         # how much data is generated
  - storage: null      # the class that moves the bytes
  - _self_
