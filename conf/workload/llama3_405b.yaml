defaults: [/family/llama3@_here_, _self_]

name: llama3_405b

model:
  name: llama3_405b
  num_layers: 126
  transformer: {hidden_size: 16384, ffn_hidden_size: 53248, num_attention_heads: 128, num_kv_heads: 8}
  parallelism: {tensor: 8, pipeline: 32, data: 2, zero_stage: 1}
