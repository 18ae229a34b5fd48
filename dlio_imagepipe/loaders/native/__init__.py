"""loader=native: the C++ engine."""

from ..._engine import build_facts
from .loader import NativeLoader, NativeStream

__all__ = ["NativeLoader", "NativeStream", "build_facts"]
