defaults: [/family/flux@_here_, _self_]

name: flux_b200
accelerator: b200
