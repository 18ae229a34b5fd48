defaults: [/family/unet3d@_here_, _self_]

name: unet3d_h100
accelerator: h100
