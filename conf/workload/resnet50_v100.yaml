defaults: [/family/resnet50@_here_, _self_]

name: resnet50_v100
accelerator: v100
