# What every config starts from, a user's own top-level file too.
defaults:
  - schema  # every key with its type and default: dlio_imagepipe/config/schema.py
  - _self_
  - override hydra/help: dlio_imagepipe
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

size: ${workload.size}
accelerator: ${workload.accelerator}

# Each figure comes from the chosen accelerator's row of the workload's table `accelerators`. Without such a row, as
# with `none`, a step takes no time, and a batch size is that of the workload's default accelerator, or else 1.
workload:
  reader:
    data_loader: native
    batch_size: ${dlio_imagepipe.batch:batch_size}
    batch_size_eval: ${dlio_imagepipe.batch:batch_size_eval}
  train:
    computation_time:
      mean: ${dlio_imagepipe.seconds:computation_time}
  evaluation:
    eval_time:
      mean: ${dlio_imagepipe.seconds:eval_time}

# Either folder stands in for `output`. Without one, rank 0 makes a new folder under ./results.
hydra:
  run:
    dir: ""
  sweep:
    dir: ""
