"""Names a run's bottleneck, with the evidence and the override that is most likely to help."""

from ...core import units
from .. import wording
from ..summary import MAX_SKIPPED_PERCENT, Summary, Verdict
from ..totals import Totals
from .causes import find_cause
from .slowest_rank import SlowestRank

_QUEUES_AN_EPOCH = 4
_ENOUGH_STEPS = 32  # queues start empty, so from here on prefetching cannot inflate an epoch's utilisation
_USUAL_PREFETCH = 4  # batches, where the loader does not tell


def judge(summary: Summary, epochs: Totals | None) -> Verdict:
    """`summary` has its result and its hosts' figures."""
    if summary.result.skipped_much:
        return Verdict(
            f"No verdict: {summary.result.skipped_percent:.0f}% of the dataset was skipped as damaged.",
            [f"Above {MAX_SKIPPED_PERCENT}%, the figures are those of other data. Mend or remove the damaged files."],
            "task=inspect verify=true",
            skipped_much=True,
        )
    if epochs is None:
        return summary.verdict
    slow = SlowestRank(summary, epochs)
    more_excluded = max(summary.setup.exclude_start_steps + summary.setup.exclude_end_steps - 1, 0)
    steps, needed = max(epoch.steps for epoch in summary.per_epoch), _steps_needed(slow) + more_excluded
    if steps < needed:
        return Verdict(
            f"No verdict: an epoch of {units.count(steps, 'step')} is too short to outlast the prefetch queue.",
            [f"It takes {needed} steps to judge. Use more data or a smaller batch."],
            too_short=True,
        )
    return _no_bottleneck(summary, epochs) if summary.result.au_meets_threshold else find_cause(slow)


def _steps_needed(slow: SlowestRank) -> int:
    setup = slow.setup
    queue = max(setup.prefetch_size or _USUAL_PREFETCH, round(slow.ranks.peak_ready.max()))
    if slow.result.au_meets_threshold and 100 * slow.row.compute / slow.row.wall < setup.au_threshold_percent:
        # The run passes only without its excluded steps, so all that can be read ahead during them counts as queue.
        return _QUEUES_AN_EPOCH * max(queue, -(-setup.lookahead_samples // setup.batch_size))
    return min(_QUEUES_AN_EPOCH * queue, _ENOUGH_STEPS)


def _no_bottleneck(summary: Summary, epochs: Totals) -> Verdict:
    setup, result = summary.setup, summary.result
    reached = f"{result.au_percent:.1f}% utilisation, where {setup.au_threshold_percent:g}% is needed"
    cost = (
        f"Loading took {units.number(epochs.ranks.cpu.sum() / summary.seconds)} of {units.count(setup.cores, 'core')}."
    )
    if not setup.shrunk_by:
        fed = units.count(summary.num_accelerators, "accelerator")
        return Verdict(f"No bottleneck: {fed} fed at {reached}.", [cost], "task=scale", "none")
    evidence = [
        f"It says nothing of real accelerators: {wording.shrinkage(setup.shrunk_by)}.",
        *wording.demand(result.needed_bytes_per_second, result.read_bytes_per_second, setup.shrunk_by),
        cost,
    ]
    return Verdict(f"No bottleneck on shrunken samples: {reached}.", evidence, "size=full", "none")
