defaults: [/family/retinanet@_here_, _self_]

name: retinanet_b200
accelerator: b200
