defaults: [/family/retinanet@_here_, _self_]

name: retinanet_mi355
accelerator: mi355
