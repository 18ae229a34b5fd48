# One thread that reads whole files, and decodes nothing
_target_: whole_files.WholeFilesLoader
read_bytes: 65536
