"""loader=dali: NVIDIA DALI."""

from ..base import needs_package

with needs_package("dali", "nvidia.dali", 'pip install ".[dali]" in the checkout'):
    from .loader import DaliLoader

__all__ = ["DaliLoader"]
