defaults: [/family/unet3d@_here_, _self_]

name: unet3d_b200
accelerator: b200

workflow:
  checkpoint: false

dataset:
  num_files_train: 7200
