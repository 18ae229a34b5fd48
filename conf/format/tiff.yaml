# One page or a stack of pages a file
_target_: dlio_imagepipe.readers.tiff.TiffReader
# The dataset keys that its writer honours
takes: [num_samples_per_file, record_element_type, compression]
