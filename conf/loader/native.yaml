# The C++ engine, without TensorFlow
