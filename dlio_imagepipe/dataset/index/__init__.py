"""From a folder or a list of files to an `Index` (catalog.py): which file holds each sample, and where.

Start at `open_index`, in build.py. It takes a dataset through these steps:

1. listing/ finds the sample files, their format and their class folders. For a dataset that our generator wrote,
   generated.py takes all that from the manifest.
2. labels/ applies `classes` or a label file, if there is one.
3. inference.py lets the reader choose its key, label key and sample axis from the first file.
4. describe.py opens the files that may hold several samples, and layouts.py packs what it finds. links.py follows
   the files that lead to others.

cache/ keeps the results of steps 1, 2 and 4 until their inputs change. A step that had to guess adds a warning to
`Index.guesses`. For training, targets.py pairs a finished index with each sample's targets.
"""

from .build import open_index, with_kept_depth
from .cache import saving_nothing
from .catalog import Index, fixed_random_subset
from .links import with_hidden_links
from .listing.reuse import listing_once
from .listing.splits import eval_folder, training_classes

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
