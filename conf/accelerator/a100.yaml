# @package _global_
# NVIDIA A100. The row `a100` of the workload's `accelerators` gives the batch size and the step time.
accelerator: a100
