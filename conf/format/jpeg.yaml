# One picture a file
_target_: dlio_imagepipe.readers.jpeg.JpegReader
# The dataset keys that its writer honours
takes: []
