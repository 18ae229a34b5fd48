# The C++ engine, through its TensorFlow op
