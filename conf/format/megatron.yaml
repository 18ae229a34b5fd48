# Megatron's sequences of tokens: NAME.bin with NAME.idx
_target_: dlio_imagepipe.readers.indexed_binary.MegatronReader
# The dataset keys that its writer honours
takes: [num_samples_per_file, record_element_type]
mixed_shapes: true
