# @package _global_
# NVIDIA H100. The row `h100` of the workload's `accelerators` gives the batch size and the step time.
accelerator: h100
