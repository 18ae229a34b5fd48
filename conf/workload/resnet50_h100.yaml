defaults: [/family/resnet50@_here_, _self_]

name: resnet50_h100
accelerator: h100
