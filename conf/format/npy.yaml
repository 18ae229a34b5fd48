# One NumPy array a file
_target_: dlio_imagepipe.readers.npy.NpyReader
takes: [num_samples_per_file, record_element_type]
