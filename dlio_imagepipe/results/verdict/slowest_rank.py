"""The rank that waited longest for data. It sets the pace of all, so the verdict examines it."""

import math

import numpy as np

from ...core import units
from .. import wording
from ..summary import Summary
from ..totals import Totals

BUSY = 0.8  # the share of the time from which cores or threads count as full
NOTABLE = 0.1  # the share of the cores taken by others, or of the time throttled, that is worth naming


class SlowestRank:
    """Its figures, and the sentences that state them. All times are seconds."""

    def __init__(self, summary: Summary, epochs: Totals) -> None:
        self.summary, self.setup, self.result = summary, summary.setup, summary.result
        self.ranks = ranks = epochs.ranks
        self.waits = ranks.wait - ranks.uncounted_wait
        # The least time that each rank waited for the storage: its I/O time, less CPU time and waits for a core.
        self.blocked = np.maximum(ranks.io - np.nan_to_num(ranks.io_cpu) - ranks.queued, 0)
        self.rank = int(np.argmax(self.waits))
        self.row = row = ranks[self.rank]
        self.wait, self.lost = float(self.waits[self.rank]), float(row.running - row.running_compute)
        self.host = summary.hosts[epochs.host_of_rank[self.rank]]
        self.has_competitors = (self.host.cores_of_others or 0) >= NOTABLE * self.host.allowed_cores
        self.cores_are_full = bool(row.cores_busy >= BUSY * row.wall)  # with any program's work
        # Ranks that are not bound take cores from each other, so the use of the whole host counts too.
        neighbours = ranks.host == row.host
        of_host = ranks.cpu[neighbours].sum() / ranks.cores[neighbours].sum()
        self.fills_its_cores = bool(max(row.cpu / row.cores, of_host) >= BUSY * row.wall)

    def share_of_wall(self, seconds: float) -> str:
        return f"{100 * seconds / self.row.wall:.0f}%"

    def share(self, seconds: float) -> str:
        """As a percentage of the time in the steps that utilisation covers."""
        return f"{100 * seconds / self.row.running:.0f}%"

    def waited(self) -> str:
        who = f"Rank {self.rank} on {self.host.name}" if len(self.ranks) > 1 else "The rank"
        if self.result.au_percent is None:
            return f"{who} waited for data for {self.share_of_wall(self.row.wait)} of the time."
        return f"{who} waited for data for {self.share(self.wait)} of the time {wording.counted_steps(self.setup)}."

    def cpu_use(self) -> str:
        used = f"It used {units.number(self.row.cpu / self.row.wall)} of {units.count(self.row.cores, 'core')}"
        if self.row.decode_cpu > 0:
            return f"{used}, {min(100 * self.row.decode_cpu / self.row.cpu, 100):.0f}% of that for decoding."
        return f"{used}."

    def queueing(self) -> str:
        return f"Its threads stood in line for a core for {units.duration(self.row.queued)} in all."

    def cpu_limits(self) -> list[str]:
        found = []
        if self.has_competitors:
            cores = units.count(self.host.allowed_cores, "core")
            found.append(
                f"Other programs took {self.host.cores_of_others:.1f} of the job's {cores} on {self.host.name}."
            )
        if self.row.throttled >= NOTABLE * self.row.wall:
            stopped = units.duration(self.row.throttled)
            found.append(f"Its cgroup was throttled for {stopped}, summed over cores: raise the job's CPU limit.")
        return found

    def override_threads(self, key: str, of_rank: int) -> str:
        """`setup` has the threads of a whole rank, but the setting counts for each accelerator."""
        return f"workload.reader.{key}={math.ceil(of_rank / self.setup.accelerators_per_rank)}"

    def override_for_less_cpu(self) -> str | None:
        if self.setup.reads_storage and not self.setup.uses_engine:
            return "loader=native"
        if self.setup.decode:
            return "workload.reader.decode=false"
        return "workload.reader.checksum=false" if self.setup.checksum else None
