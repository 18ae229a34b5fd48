defaults: [/family/llama3@_here_, _self_]

name: llama3_8b

model:
  name: llama3_8b
  num_layers: 32
  transformer: {hidden_size: 4096, ffn_hidden_size: 14336, num_attention_heads: 32, num_kv_heads: 8}
  parallelism: {tensor: 1, pipeline: 1, data: 8, zero_stage: 3}
