"""loader=pytorch: PyTorch's DataLoader."""

from ..base import needs_package

with needs_package("pytorch", "torch", 'pip install ".[torch]" in the checkout, or scripts/setup'):
    from .loader import PytorchLoader

__all__ = ["PytorchLoader"]
