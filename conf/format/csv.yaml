# Text with a sample in each row, as numbers with commas between them
_target_: dlio_imagepipe.readers.csv.CsvReader
# The dataset keys that its writer honours
takes: [num_samples_per_file, record_element_type, compression]
