# One picture a file
_target_: dlio_imagepipe.readers.png.PngReader
# The dataset keys that its writer honours
takes: []
