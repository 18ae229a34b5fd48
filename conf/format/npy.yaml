# One NumPy array a file
_target_: dlio_imagepipe.readers.npy.NpyReader
# The dataset keys that its writer honours
takes: [num_samples_per_file, record_element_type]
