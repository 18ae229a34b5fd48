"""`strict=true`: the workload's utilisation threshold as an acceptance gate."""

from ..mpi.abort import print_error
from ..mpi.world import World
from ..results import wording
from ..results.summary import ShortSummary, Summary

_MISSED_THRESHOLD = 3
_SHRUNKEN = (
    "Warning: strict=true passed on shrunken samples, which is no acceptance test of the storage. Use size=full."
)


def judge_run(world: World, summary: ShortSummary) -> int:
    """Returns the exit status."""
    shrunken = isinstance(summary, Summary) and bool(summary.setup.shrunk_by)
    return exit_status(world, _missed(summary), shrunken=shrunken)


def _missed(summary: ShortSummary) -> str | None:
    """Why a run does not pass, if it does not. Without training there is no utilisation to judge."""
    result = summary.result
    if result.skipped_much:
        return f"{result.skipped_percent:.0f}% of the dataset was skipped as damaged, so strict=true cannot pass."
    if result.au_meets_threshold or not (isinstance(summary, Summary) and summary.per_epoch):
        return None
    found = "could not be measured" if result.au_percent is None else f"is {result.au_percent:.2f}%"
    reason = f"Utilisation {found}, and strict=true demands {summary.setup.au_threshold_percent:g}%."
    demand = wording.demand(result.needed_bytes_per_second, result.read_bytes_per_second, summary.setup.shrunk_by)
    return " ".join([reason, *demand])


def exit_status(world: World, missed: str | None, *, shrunken: bool) -> int:
    """`missed` says why the gate fails, if it does."""
    if missed:
        world.on_rank_0(lambda: print_error(missed))
        return _MISSED_THRESHOLD
    if shrunken:
        world.say(_SHRUNKEN, "yellow")
    return 0
