# One NumPy array a file
takes: [num_samples_per_file, record_element_type]
