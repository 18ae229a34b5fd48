# The C++ engine, through its TensorFlow op
_target_: dlio_imagepipe.loaders.tf_native.TfNativeLoader
