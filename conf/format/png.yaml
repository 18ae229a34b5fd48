# One picture a file
_target_: dlio_imagepipe.readers.png.PngReader
takes: []
