# The C++ engine, without TensorFlow
_target_: dlio_imagepipe.loaders.native.NativeLoader
