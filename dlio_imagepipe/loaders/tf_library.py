"""Loads our TensorFlow ops."""

import functools
from pathlib import Path
from typing import Any

import tensorflow as tf

from .. import _engine


@functools.cache
def native_ops() -> Any:
    """A module with a function for each op in native/tensorflow/."""
    return tf.load_op_library(str(Path(_engine.__file__).with_name("libdlio_tf_ops.so")))
