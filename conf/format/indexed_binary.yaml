# DLIO's samples back to back, with their offsets and sizes in two files beside them
_target_: dlio_imagepipe.readers.indexed_binary.IndexedBinaryReader
# The dataset keys that its writer honours
takes: [num_samples_per_file, record_element_type]
mixed_shapes: true
