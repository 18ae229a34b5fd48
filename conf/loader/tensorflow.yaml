# Stock tf.data
_target_: dlio_imagepipe.loaders.tensorflow.TensorflowLoader
