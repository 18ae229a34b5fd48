"""Keras's own ResNet-50 and Inception v3, untrained, and their step."""

from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from ...core.errors import ConfigError
from .models import CLASSES

_BUILDERS = {"resnet50": keras.applications.ResNet50, "inception3": keras.applications.InceptionV3}


class Trainer:
    def __init__(self, name: str, layout: str, gpu: int | None, training: bool) -> None:
        self._device = "/CPU:0" if gpu is None else _claim_gpu(gpu)
        self._channels_first, self._training = layout == "NCHW", training
        self._loss: tf.Tensor | None = None
        with tf.device(self._device):
            self._model = _build(name, "float32" if gpu is None else "mixed_float16")
            self._optimizer = keras.optimizers.SGD(0.01, momentum=0.9)
            if gpu is not None:
                self._optimizer = keras.optimizers.LossScaleOptimizer(self._optimizer)
            self._optimizer.build(self._model.trainable_variables)
        self._compiled_step = tf.function(self._step, autograph=False, jit_compile=gpu is not None)

    def launch(self, images: Any, labels: NDArray[np.int64]) -> None:
        if not isinstance(images, np.ndarray):  # TensorFlow names no stream, but the feed has waited for the copy
            images = tf.experimental.dlpack.from_dlpack(images.__dlpack__(stream=-1))
        with tf.device(self._device):
            self._loss = self._compiled_step(tf.convert_to_tensor(images), tf.constant(labels))

    def wait(self) -> None:
        if self._loss is not None:
            self._loss.numpy()

    def _step(self, images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        images = tf.transpose(images, (0, 2, 3, 1)) if self._channels_first else images
        images = tf.cast(images, tf.float32) / 127.5 - 1
        with tf.GradientTape(watch_accessed_variables=self._training) as tape:
            logits = tf.cast(self._model(images, training=self._training), tf.float32)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
            scaled = self._optimizer.scale_loss(loss)
        if self._training:
            weights = self._model.trainable_variables
            self._optimizer.apply(tape.gradient(scaled, weights), weights)
        return loss


def _build(name: str, policy: str) -> keras.Model:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        body = _BUILDERS[name](weights=None, include_top=False, pooling="avg")  # with Keras's top, one size only
        return keras.Model(body.input, keras.layers.Dense(CLASSES)(body.output))
    finally:
        keras.config.set_dtype_policy(before)


def _claim_gpu(ordinal: int) -> str:
    """All GPUs stay visible, since DLPack names one by CUDA's number. Their memory is left to the other ranks."""
    gpus = tf.config.list_physical_devices("GPU")
    if ordinal >= len(gpus):
        raise ConfigError(
            f"feed=cuda sends batches to GPU {ordinal}, which TensorFlow does not see. "
            'Run pip install "tensorflow[and-cuda]", or use feed=host for a step on the CPU.'
        )
    for gpu in gpus:
        with suppress(RuntimeError):  # a second run in one process: it is set already
            tf.config.experimental.set_memory_growth(gpu, True)
    return f"/GPU:{ordinal}"
