# Each group is a folder beside this file, and each file in it a choice: workload=resnet50 loader=native.
# Where a group is null, the workload chooses, and a path tells its storage.
# `--cfg job` prints every key with its value.
defaults:
  - base
  - workload: null
  - format: null
  - loader: null
  - accelerator: null
  - size: null
  - storage: null
  - _self_
