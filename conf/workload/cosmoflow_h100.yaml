defaults: [family/cosmoflow@_here_, _self_]

accelerator: h100
