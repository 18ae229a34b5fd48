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
    batch_size: ${oc.select:workload.accelerators.${accelerator}.batch_size,${oc.select:workload.accelerators.${workload.accelerator}.batch_size,1}}
    batch_size_eval: ${oc.select:workload.accelerators.${accelerator}.batch_size_eval,${oc.select:workload.accelerators.${workload.accelerator}.batch_size_eval,1}}
  train:
    computation_time:
      mean: ${oc.select:workload.accelerators.${accelerator}.computation_time,0.0}
  evaluation:
    eval_time:
      mean: ${oc.select:workload.accelerators.${accelerator}.eval_time,0.0}

# Either folder stands in for `output`. Without one, rank 0 makes a new folder under ./results.
hydra:
  run:
    dir: ""
  sweep:
    dir: ""
