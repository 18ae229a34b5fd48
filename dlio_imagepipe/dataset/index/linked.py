from .links import with_hidden_links

__all__ = ["with_hidden_links"]
