"""What one accelerator of the real workload needs from the storage, in words, beside what was measured."""

from collections.abc import Mapping
from typing import Any

from ..core import units

NEEDED = "needed_bytes_per_second"


def megabytes(rate: float) -> str:
    """One unit for both figures, so that they compare at a glance."""
    return f"{units.number(rate / 1e6)} MB/s"


def shrinkage(factor: float) -> str:
    return f"size=quick made the samples {units.number(round(factor, 1 if factor < 10 else None))} times smaller"


def comparison(needed: float | None, measured: float | None, subject: str = "this run") -> list[str]:
    """One sentence, or none where the workload has no step time."""
    if not needed:
        return []
    found = f"; {subject} read {megabytes(measured)} in all" if measured else ""
    return [f"One accelerator of the real workload needs {megabytes(needed)}{found}."]


def of_run(summary: Mapping[str, Any]) -> list[str]:
    return comparison(summary["result"].get(NEEDED), summary["result"]["read_bytes_per_second"])
