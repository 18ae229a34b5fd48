# @package _global_
# NVIDIA B200. The row `b200` of the workload's `accelerators` gives the batch size and the step time.
accelerator: b200
