# One picture a file
_target_: dlio_imagepipe.readers.jpeg.JpegReader
takes: []
