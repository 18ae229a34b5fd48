# Records of encoded pictures, raw bytes or arrays
_target_: dlio_imagepipe.readers.tfrecord.TfRecordReader
# The dataset keys that its writer honours
takes: [num_samples_per_file, record_element_type, compression]
mixed_shapes: true
