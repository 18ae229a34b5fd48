# Stock tf.data
