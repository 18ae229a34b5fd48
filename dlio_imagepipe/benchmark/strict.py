"""`strict=true`: the workload's utilisation threshold as an acceptance gate."""

from typing import Any

from ..config.schema import Config
from ..mpi.alarm import complain
from ..mpi.world import World
from ..results import demand

_MISSED_THRESHOLD = 3


def threshold_percent(config: Config) -> float:
    return round(100 * config.workload.metric.au, 9)  # or 0.57 would give 56.99999999999999


def missed(summary: dict[str, Any]) -> str | None:
    """Why a run does not pass, if it does not."""
    result, threshold = summary["result"], summary["setup"]["au_threshold_percent"]
    if summary["verdict"]["skipped_much"]:
        return f"{result['skipped_percent']:.0f}% of the dataset was skipped as damaged, so strict=true cannot pass."
    if result["au_meets_threshold"]:
        return None
    found = "could not be measured" if result["au_percent"] is None else f"is {result['au_percent']:.2f}%"
    return " ".join([f"Utilisation {found}, and strict=true demands {threshold:g}%.", *demand.of_run(summary)])


def exit_status(config: Config, world: World, missed: str | None) -> int:
    """`missed` is the message for a threshold that was missed."""
    if not (config.strict and missed):
        return 0
    world.first(lambda: complain(missed))
    return _MISSED_THRESHOLD
