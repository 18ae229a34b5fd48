defaults: [/family/dlrm@_here_, _self_]

name: dlrm_mi355
accelerator: mi355
