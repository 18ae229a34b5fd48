defaults: [/family/dlrm@_here_, _self_]

name: dlrm_b200
accelerator: b200
