defaults: [/family/llama3@_here_, _self_]

name: llama3_1t

model:
  name: llama3_1t
  num_layers: 128
  transformer: {hidden_size: 25872, ffn_hidden_size: 98304, num_attention_heads: 192, num_kv_heads: 32}
  parallelism: {tensor: 8, pipeline: 64, data: 2, zero_stage: 1}
