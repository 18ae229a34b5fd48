"""Where bytes are kept. No other layer opens, lists or renames a dataset's or a checkpoint's files."""
