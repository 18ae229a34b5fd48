"""Train a small Keras model on class directories: python examples/train_keras.py FOLDER [EPOCHS]"""

import sys

import keras

from dlio_imagepipe import ImagePipe
from dlio_imagepipe import transforms as T

if len(sys.argv) < 2:
    sys.exit(__doc__)
folder, epochs = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 3

with ImagePipe(folder, batch_size=8, transforms=[T.RandomResizedCrop(32), T.RandomFlip()]) as pipe:
    model = keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            keras.layers.Rescaling(1 / 127.5, offset=-1),  # bytes cross to the GPU, and become floats there
            keras.layers.Conv2D(16, 3, activation="relu"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(len(pipe.classes), activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(pipe.as_tf_dataset(), epochs=epochs, shuffle=False, verbose=2)  # the pipe shuffles

print(f"accuracy {history.history['accuracy'][-1]:.3f}")
