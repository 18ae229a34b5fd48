# Records of encoded pictures or raw bytes
takes: [num_samples_per_file, compression]
mixed_shapes: true
