defaults: [/family/cosmoflow@_here_, _self_]

name: cosmoflow_h100
accelerator: h100
