defaults: [/family/flux@_here_, _self_]

name: flux_mi355
accelerator: mi355
