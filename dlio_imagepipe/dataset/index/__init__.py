"""From a folder or a list of files to an index: which file holds each sample, and where."""
