# NumPy archives, stored or deflated
takes: [num_samples_per_file, record_element_type, compression]
