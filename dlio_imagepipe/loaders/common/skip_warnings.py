from ..base import Loader

warn_of_skipped = Loader.warn_of_skipped
