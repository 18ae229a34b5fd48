# @package _global_
# No step time: the data is read as fast as it can be. The batch size stays.
accelerator: none

workload:
  train:
    computation_time: {mean: 0.0, stdev: 0.0}
  evaluation:
    eval_time: {mean: 0.0, stdev: 0.0}
