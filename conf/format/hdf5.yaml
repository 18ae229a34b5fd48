# HDF5, contiguous or in chunks
_target_: dlio_imagepipe.readers.hdf5.Hdf5Reader
# The dataset keys that its writer honours
takes: [num_samples_per_file, record_element_type, compression, byte_shuffle, chunk_samples, chunk_shape, samples_per_data_file,
        num_dset_per_record]
