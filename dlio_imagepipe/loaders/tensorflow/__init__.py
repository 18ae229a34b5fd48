"""loader=tensorflow: stock tf.data."""

from ..base import needs_package

with needs_package("tensorflow", "tensorflow", "pip install tensorflow"):
    from .loader import TensorflowLoader

__all__ = ["TensorflowLoader"]
