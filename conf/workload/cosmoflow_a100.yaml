defaults: [/family/cosmoflow@_here_, _self_]

name: cosmoflow_a100
accelerator: a100
