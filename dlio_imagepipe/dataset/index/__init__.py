"""From a folder or a list of files to an `Index`: which file holds each sample, and where.

`open_index`, in steps.py, takes a dataset through five steps:

1. List the files that are samples: listing.py, with scan.py and splits.py. A manifest spares this: generated.py.
2. Label them by `classes` or a label file, if the class folders do not: labels.py, with label_file.py.
3. Describe them, by opening those whose samples must be found before the run: describe.py, with links.py.
4. Put the results into a table of flat arrays, which the engine reads as they are: table.py, with layouts.py.
5. Cache the results of steps 1 to 3 until their inputs change: cache.py, with the two fingerprint modules.
   A study keeps an object store's listing for all its runs: kept.py.

Where a step had to guess, name_warnings.py and content_warnings.py word a warning for `Index.guesses`.
"""

from .depth import with_kept_depth
from .kept import listing_once, saving_nothing
from .links import with_hidden_links
from .splits import eval_folder, training_classes
from .steps import open_index
from .table import Index, fixed_random_subset

__all__ = [
    "Index",
    "eval_folder",
    "fixed_random_subset",
    "listing_once",
    "open_index",
    "saving_nothing",
    "training_classes",
    "with_hidden_links",
    "with_kept_depth",
]
