defaults: [/family/resnet50@_here_, _self_]

name: resnet50_a100
accelerator: a100
