"""What a pipe adds to any loader's batches: their targets, and the user's last step."""

from .loader import LastStep, PostprocessingLoader

__all__ = ["LastStep", "PostprocessingLoader"]
