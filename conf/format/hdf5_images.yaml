# JPEG or PNG files in a variable-length HDF5 dataset
_target_: dlio_imagepipe.readers.hdf5.Hdf5ImagesReader
# The dataset keys that its writer honours
takes: [num_samples_per_file]
mixed_shapes: true
