app_name: dlio-imagepipe
template: |
  How many accelerators can this storage feed?

  usage: [mpirun -n N] dlio-imagepipe workload=NAME [KEY=VALUE ...] [-m] [--config-dir DIR] [--cfg job]

  task=
    run         Feed emulated accelerators and name the bottleneck (the default)
    generate    Only write the workload's dataset
    inspect     Say what data= holds; verify=true reads all of it
    diagnose    Split the lost time among storage, decoding, transfer and synchronisation
    scale       Find the most accelerators that stay fed
    report      Compare earlier runs: results=FOLDER, once for each

  Choose with GROUP=NAME. Workloads that end in an accelerator's name are DLIO's, and only fetch bytes.
  $APP_CONFIG_GROUPS
  family            Not a choice: what several workloads share
  accelerator=none  No step time: read as fast as possible
  size=             quick for a laptop; full for 5 times the hosts' memory, in workload.dataset.data_folder
  data=             An existing dataset, which is never written to
  output=           The folder for the results
  tag=              A label for them
  baseline=         An earlier result, ours or DLIO's; fail_on_regression=true fails the job if this one is worse
  dry_run=true      Write nothing, and say what is needed; plan.ranks=, plan.hosts= describe a larger job

  -m, --multirun    Sweep the keys that have several values: a,b,c or range(1,5)
  --config-dir DIR  Your own workloads (DLIO's too), experiments, and plug-ins in format/ and loader/
  --cfg job         Print every key with its value, and stop
  --hydra-help      Hydra's other flags, shell completion, sweepers and launchers

  examples:
    mpirun -n 2 dlio-imagepipe workload=resnet50 +experiment=cold
    dlio-imagepipe workload=resnet50 data=/data/imagenet accelerator=h100 workload.reader.cache=evict
    dlio-imagepipe workload=unet3d_h100 size=quick
    dlio-imagepipe -m workload=resnet50 format=jpeg,hdf5 loader=native,python repeats=3
    dlio-imagepipe task=inspect data=/data/frames
