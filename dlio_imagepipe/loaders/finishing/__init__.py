"""What a pipe adds to any loader's batches: their targets, and the user's last step."""

from .loader import FinishingLoader, LastStep

__all__ = ["FinishingLoader", "LastStep"]
