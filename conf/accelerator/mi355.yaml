# @package _global_
# AMD MI355. The row `mi355` of the workload's `accelerators` gives the batch size and the step time.
accelerator: mi355
