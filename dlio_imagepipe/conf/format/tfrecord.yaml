# Records of encoded pictures or raw bytes
takes: [num_samples_per_file, record_element_type, compression]
mixed_shapes: true
