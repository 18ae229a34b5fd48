defaults: [family/cosmoflow@_here_, _self_]

accelerator: a100
