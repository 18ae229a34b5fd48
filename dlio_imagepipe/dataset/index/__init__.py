"""From a folder or a list of files to an index: which file holds each sample, and where."""

from .linked import with_hidden_links
from .opening import open_index
from .splits import eval_folder, training_classes
from .table import Index, some_of

__all__ = ["Index", "eval_folder", "open_index", "some_of", "training_classes", "with_hidden_links"]
