# Tar shards of encoded pictures or NumPy arrays, with their labels
_target_: dlio_imagepipe.readers.webdataset.WebDatasetReader
# The dataset keys that its writer honours
takes: [num_samples_per_file, record_element_type]
mixed_shapes: true
