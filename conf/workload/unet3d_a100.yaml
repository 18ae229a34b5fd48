defaults: [/family/unet3d@_here_, _self_]

name: unet3d_a100
accelerator: a100
