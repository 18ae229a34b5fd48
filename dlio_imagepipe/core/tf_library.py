"""Our TensorFlow ops, and what else the modules that use TensorFlow share."""

import functools
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.eager import context

from .. import _engine
from .errors import ConfigError
from .forks import FORK_ADVICE, is_forked

CPU = "/device:CPU:0"
_RUNTIME_THREADS = (b"tf_Compute", b"tf_graph_runner", b"tf_numa")


@functools.cache
def native_ops() -> Any:
    """A module with a function for each op in native/tensorflow/."""
    return tf.load_op_library(str(Path(_engine.__file__).with_name("libdlio_tf_ops.so")))


def runtime_is_inherited() -> bool:
    """Whether TensorFlow was started before this process was forked. Work for its thread pools would never run."""
    return _runtime_is_inherited(os.getpid())


@functools.cache
def _runtime_is_inherited(pid: int) -> bool:
    runtime = context.context_safe()
    if not (runtime and runtime._initialized and is_forked()):
        return False
    for name in Path(f"/proc/{pid}/task").glob("*/comm"):
        with suppress(OSError):  # the thread has ended
            if name.read_bytes().startswith(_RUNTIME_THREADS):
                return False
    return True


def refuse_inherited_runtime(what: str, alternative: str) -> None:
    if runtime_is_inherited():
        raise ConfigError(
            f"{what} would hang: this process was forked after TensorFlow had started, and lacks its threads. "
            f"{FORK_ADVICE} of TensorFlow. {alternative}."
        )


def check_dtype(dtype: np.dtype) -> None:
    if dtype.type in (np.longdouble, np.clongdouble):
        raise ConfigError(f"TensorFlow has no type for {dtype}. Use the loader native.")


class _Writable:
    """Shows NumPy the same memory without the read-only flag, and keeps it alive."""

    def __init__(self, array: NDArray) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def as_numpy(tensor: tf.Tensor) -> NDArray:
    """The memory of a tensor that nothing else uses, writable. `Tensor.numpy()` would copy it."""
    return np.asarray(_Writable(np.asarray(memoryview(tensor))))
