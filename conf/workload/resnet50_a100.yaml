defaults: [family/resnet50@_here_, _self_]

accelerator: a100
