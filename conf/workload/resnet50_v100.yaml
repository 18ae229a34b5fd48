defaults: [family/resnet50@_here_, _self_]

accelerator: v100
