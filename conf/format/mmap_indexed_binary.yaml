# The files of indexed_binary under DLIO's other name. They are read, never mapped
_target_: dlio_imagepipe.readers.indexed_binary.MmapIndexedBinaryReader
# The dataset keys that its writer honours
takes: [num_samples_per_file, record_element_type]
mixed_shapes: true
