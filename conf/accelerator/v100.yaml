# @package _global_
# NVIDIA V100. The row `v100` of the workload's `accelerators` gives the batch size and the step time.
accelerator: v100
