# NumPy archives, stored or deflated
_target_: dlio_imagepipe.readers.npz.NpzReader
# The dataset keys that its writer honours
takes: [num_samples_per_file, record_element_type, compression]
