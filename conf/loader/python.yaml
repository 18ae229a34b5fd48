# Each format's usual Python library
_target_: dlio_imagepipe.loaders.python.PythonLoader
