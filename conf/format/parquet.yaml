# Parquet, by row group and chosen columns
_target_: dlio_imagepipe.readers.parquet.ParquetReader
# The dataset keys that its writer honours
takes: [num_samples_per_file, record_element_type, compression, chunk_samples, parquet.columns]
mixed_shapes: true
