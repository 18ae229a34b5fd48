from .steps import open_index

__all__ = ["open_index"]
