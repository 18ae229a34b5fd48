"""The summary of a run whose ranks' figures are made up, by the simulation in perf/rank_scale.py."""

import runpy
from pathlib import Path

from msgspec.structs import replace

from dlio_imagepipe.results.summarise import add_pass, summarise
from dlio_imagepipe.results.summary import Evicted

_SIMULATION = runpy.run_path(str(Path(__file__).parents[1] / "perf" / "rank_scale.py"))


def summary_of(ranks, epochs, change=lambda table: None, host=None, **setup):
    """`change` edits each epoch's table of ranks. `host` and `setup` replace fields of those records."""
    summary, total = _SIMULATION["made_up_summary"](ranks), None
    summary.setup = replace(summary.setup, **setup)
    summary.hosts = [replace(each, **host or {}) for each in summary.hosts]
    for epoch in range(1, epochs + 1):
        done = _SIMULATION["made_up_epoch"](ranks, epoch)
        change(done.ranks)
        add_pass(summary, done, epoch, summary.dataset.samples, Evicted(), training=True)
        total = total + done if total else done
    return summarise(summary, total)
