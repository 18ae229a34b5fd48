defaults: [family/unet3d@_here_, _self_]

accelerator: a100
