defaults: [family/unet3d@_here_, _self_]

accelerator: h100
