"""Tells a library user of the samples that on_error="skip" replaced."""

import sys
import warnings

from ..base import Loader


def warn_of_skipped(loader: Loader, epoch: int, stacklevel: int = 1) -> None:
    """Those since the last call. Reading runs ahead, so an unfinished epoch may count some that were not delivered."""
    if loader.job.on_error != "skip" or not (tally := loader.take_tally()).skipped_count:
        return
    message = f"Epoch {epoch} replaced {tally.skipped_count} damaged samples, such as {tally.skipped[0][1]}"
    frame = sys._getframe(1)
    for _ in range(stacklevel - 1):
        frame = frame.f_back or frame
    # `warnings.warn` keeps a registry, and would drop a later pass's warning that has the same text.
    module = frame.f_globals.get("__name__", "<unknown>")
    warnings.warn_explicit(message, UserWarning, frame.f_code.co_filename, frame.f_lineno, module)
