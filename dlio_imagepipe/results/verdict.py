"""Names the bottleneck from what was measured, with the evidence and the override most likely to help."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..core import units
from . import demand
from .cache_state import MOST_SKIPPED_PERCENT
from .client import binding, cores_of_others
from .figures import HISTOGRAMS, known, utilisation
from .histogram import percentile
from .ledger import Ledger
from .wording import AFTER_FIRST_STEP

_QUEUES_AN_EPOCH = 4
_ENOUGH_STEPS = 32  # an epoch starts with empty queues, so no depth of queue can flatter the whole of it
_USUAL_PREFETCH = 4  # batches, where the loader does not tell
_BUSY = 0.8
_EXPLAINS = 0.5  # a cause is named when it accounts for this share of the time in question
_STRAGGLER_WAIT, _STRAGGLER_COST = 3.0, 1.5
_NOTABLE = 0.1  # of the cores taken by others, or of the time throttled
_IDLE_CORES = 0.7  # below one, so that a loader which is held by the GIL is not taken for an idle one


@dataclass(frozen=True)
class Verdict:
    bottleneck: str
    headline: str
    evidence: list[str] = field(default_factory=list)
    override: str | None = None
    too_short: bool = False  # no epoch outlasted the prefetch queue, so the figures prove nothing
    skipped_much: bool = False
    contended: bool = False  # other programs or a quota took the CPU that loading needed


def judge(ledger: Ledger) -> Verdict:
    if ledger.ranks is None:
        return Verdict("unknown", "No verdict: no epoch has finished.", too_short=True)
    case = _Case(ledger, ledger.ranks)
    causes = (
        case.skipped_much,
        case.too_short,
        case.fed,
        case.checkpoints,
        case.throttled,
        case.not_the_data,
        case.transfer,
        case.cores_busy,
        case.decoders_busy,
        case.preprocessing,
        case.starved,
        case.straggler,
        case.storage,
        case.cores_contended,
    )
    verdict = next(filter(None, (cause() for cause in causes)), None) or case.unexplained()
    return replace(verdict, evidence=[*verdict.evidence, *case.state_of_client(verdict)])


def _blocked(ranks: np.recarray) -> np.ndarray:
    """The least time that opens and reads waited for the storage: a busy host also makes them wait for a core."""
    return np.maximum(ranks.io - np.nan_to_num(ranks.io_cpu) - ranks.queued, 0)


class _Case:
    """Each method tests one cause. The rank that waited longest sets the pace, so it is the one examined."""

    def __init__(self, ledger: Ledger, ranks: np.recarray) -> None:
        self.ledger, self.ranks = ledger, ranks
        self.context, self.setup = ledger.context, ledger.context.setup
        self.waits = ranks.wait - ranks.first_wait
        self.rank = int(np.argmax(self.waits))
        self.slow = ranks[self.rank]
        self.wait = float(self.waits[self.rank])
        self.lost = float(self.slow.running - self.slow.running_compute)
        self.cores = float(self.context.cores_of_rank[self.rank])
        self.au = utilisation(ranks)
        self.host = self.context.hosts[self.context.host_of_rank[self.rank]]
        self.here = self.context.host_of_rank == self.context.host_of_rank[self.rank]
        self.others = cores_of_others(self.host, ranks[self.here]) or 0.0
        self.crowded = self.others >= _NOTABLE * self.host["allowed_cores"]
        self.who = f"Rank {self.rank} on {self.host['name']}" if len(ranks) > 1 else "The rank"

    def skipped_much(self) -> Verdict | None:
        if not self.ledger.skipped_much:
            return None
        return Verdict(
            "unknown",
            f"No verdict: {self.ledger.skipped_percent:.0f}% of the dataset was skipped as damaged.",
            [f"Above {MOST_SKIPPED_PERCENT}%, the figures are those of other data. Mend or remove the damaged files."],
            "task=inspect verify=true",
            skipped_much=True,
        )

    def too_short(self) -> Verdict | None:
        steps = max(epoch["steps"] for epoch in self.ledger.per_epoch)
        queue = max(self.setup["prefetch_size"] or _USUAL_PREFETCH, round(self.ranks.peak_ready.max()))
        needed = min(_QUEUES_AN_EPOCH * queue, _ENOUGH_STEPS)
        if self.au and self.au >= self.setup["au_threshold_percent"] > 100 * self.slow.compute / self.slow.wall:
            # It passes only without its first step, so all that can be read ahead during that step counts as queue.
            needed = _QUEUES_AN_EPOCH * max(queue, -(-self.context.lookahead_samples // self.setup["batch_size"]))
        if steps >= needed:
            return None
        return Verdict(
            "unknown",
            f"No verdict: an epoch of {units.count(steps, 'step')} is too short to outlast the prefetch queue.",
            [f"It takes {needed} steps to judge. Use more data or a smaller batch."],
            too_short=True,
        )

    def fed(self) -> Verdict | None:
        threshold = self.setup["au_threshold_percent"]
        if self.au is None or self.au < threshold:
            return None
        used = self.ranks.cpu.sum() / self.ledger.wall
        cost = f"Loading took {units.number(used)} of {units.count(self.setup['cores'], 'core')}."
        if factor := self.setup["shrunk_by"]:
            rate = self.ranks.bytes_read.sum() / self.ledger.wall
            return Verdict(
                "none",
                f"No bottleneck on shrunken samples: {self.au:.1f}% utilisation, where {threshold:g}% is needed.",
                [
                    f"It says nothing of real accelerators: {demand.shrinkage(factor)}.",
                    *demand.comparison(self.context.needed_rate, known(rate)),
                    cost,
                ],
                "size=full",
            )
        return Verdict(
            "none",
            f"No bottleneck: {units.count(self.context.accelerators, 'accelerator')} fed at {self.au:.1f}% "
            f"utilisation, where {threshold:g}% is needed.",
            [cost],
            "task=scale",
        )

    def checkpoints(self) -> Verdict | None:
        if self.au is None or self.slow.running_checkpoint < _EXPLAINS * self.lost:
            return None
        return Verdict(
            "storage",
            "Storage-bound in checkpoints: training stands still while they are written.",
            [
                f"They took {self._running(self.slow.running_checkpoint)} of the time, "
                f"data waits {self._running(self.wait)}."
            ],
            "workload.workflow.checkpoint=false",
        )

    def throttled(self) -> Verdict | None:
        if self.slow.throttled < max(_EXPLAINS * self.lost, _NOTABLE * self.slow.wall):
            return None
        headline = "CPU-bound: a cgroup's CPU quota throttles the job."
        return Verdict("cpu", headline, [self._waited(), self._cpu_use()], self._less_cpu(), contended=True)

    def not_the_data(self) -> Verdict | None:
        # Summed, since ranks that wait for data in turn meet at the barrier, which is then not to blame.
        if self.waits.sum() >= _EXPLAINS * self.lost:
            return None
        barrier = float(self.ranks.running_barrier.mean())
        other = max(self.lost - self.wait - self.slow.running_barrier - self.slow.running_checkpoint, 0.0)
        evidence = [
            f"Barriers took {self._running(barrier)} of the time, late wake-ups and bookkeeping "
            f"{self._running(other)}, and waits for data at most {self._running(self.wait)}."
        ]
        if self._busy() >= _BUSY and self.setup["loader"] != "synthetic":
            return self._cpu_bound(evidence)
        if self.crowded and self._cores_full() and other > barrier:
            return self._crowded_out(evidence)
        if barrier >= other:
            return Verdict(
                "sync", "Synchronisation-bound: accelerators wait for each other.", evidence, "task=diagnose"
            )
        return Verdict("cpu", "CPU-bound: the step loop itself does not keep up.", evidence, "task=diagnose")

    def transfer(self) -> Verdict | None:
        if self.slow.transfer <= _EXPLAINS * self.slow.wait:
            return None
        evidence = [
            self._waited(),
            f"Copies that no step hid made {100 * self.slow.transfer / self.slow.wait:.0f}% of all waits.",
        ]
        return Verdict("transfer", "Transfer-bound: copies to the GPU.", evidence, "workload.reader.dtype=uint8")

    def cores_busy(self) -> Verdict | None:
        return self._cpu_bound([self._waited()]) if self._busy() >= _BUSY else None

    def decoders_busy(self) -> Verdict | None:
        threads = self.setup["computation_threads"]
        if not threads or threads >= self.cores or not self.slow.decode_cpu >= _BUSY * threads * self.slow.wall:
            return None
        return Verdict(
            "cpu",
            f"CPU-bound: {units.count(threads, 'decode thread')} on {units.count(self.cores, 'core')}.",
            [self._waited(), f"Each was busy for {self._share(self.slow.decode_cpu / threads)} of the time."],
            self._threads("computation_threads", math.floor(self.cores)),
        )

    def preprocessing(self) -> Verdict | None:
        threads = self.setup["computation_threads"] or max(math.floor(self.cores), 1)
        seconds = self.context.preprocess_seconds * self.slow.samples / threads
        if not seconds or seconds < _EXPLAINS * self.slow.wall:
            return None
        return Verdict(
            "cpu",
            "CPU-bound in the emulated preprocessing.",
            [
                self._waited(),
                f"reader.preprocess_time fills {units.count(threads, 'thread')} for {self._share(seconds)} of it.",
            ],
            self._threads("computation_threads", 2 * threads),
        )

    def starved(self) -> Verdict | None:
        """On full cores reads seem slow too, so the storage counts only if its threads are the busier ones."""
        slow = self.slow
        wanted = slow.cpu + slow.queued
        if not self._cores_full() or not wanted >= _EXPLAINS * self.wait:
            return None
        readers, decoders = self.setup["read_threads"] or 1, self.setup["computation_threads"] or 1
        if _blocked(self.ranks)[self.rank] / readers > wanted / decoders:
            return None
        return self._crowded_out([self._waited()]) if self.crowded else self._cpu_bound([self._waited()])

    def straggler(self) -> Verdict | None:
        if len(self.ranks) == 1:
            return None
        # The faster of two nearly equal ranks never waits either, so the cost of their samples must differ too.
        costs = _blocked(self.ranks) + np.nan_to_num(self.ranks.io_cpu) + np.nan_to_num(self.ranks.decode_cpu)
        if np.isnan(costs).any():
            costs = self.ranks.first_wait
        usual_wait, usual_cost = (float(np.median(np.delete(values, self.rank))) for values in (self.waits, costs))
        if self.wait < _STRAGGLER_WAIT * usual_wait or not costs[self.rank] > _STRAGGLER_COST * usual_cost > 0:
            return None
        return Verdict(
            "sync",
            f"One slow rank: {self.who.replace('Rank', 'rank', 1)} holds the others back.",
            [
                f"It waited for data for {self._running(self.wait)} of the time, the others for "
                f"{self._running(usual_wait)}, and its samples took {units.number(costs[self.rank] / usual_cost)} "
                "times as long to load. Check that host's path to the storage."
            ],
            "task=diagnose",
        )

    def storage(self) -> Verdict | None:
        slow = self.slow
        if math.isnan(slow.io):
            warm = all(epoch["cache"] == "warm" for epoch in self.ledger.per_epoch)
            if warm or slow.cpu + slow.queued >= _IDLE_CORES * min(self.cores, 1) * slow.wall:
                return None
            evidence = [self._waited(), self._cpu_use(), "This loader does not time its reads."]
            return Verdict("storage", "Storage-bound: the loader idles on reads.", evidence, "task=diagnose")
        if _blocked(self.ranks)[self.rank] < _EXPLAINS * self.wait:
            return None
        depth = slow.io / slow.wall
        latencies = [
            f"{name} {units.duration(percentile(counts, 50))}"
            for name, counts in zip(HISTOGRAMS[1:], self.ledger.histograms[1:], strict=True)
            if counts.any()
        ]
        in_flight = f"Opens and reads in flight: {units.number(depth)} on average"
        return Verdict(
            "storage",
            f"Storage-bound: reads deliver {units.size(np.nansum(self.ranks.bytes_read) / self.ledger.wall)}/s.",
            [self._waited(), f"{in_flight}{'; median ' if latencies else ''}{', '.join(latencies)}.", self._cpu_use()],
            self._threads("read_threads", 2 * max(self.setup["read_threads"] or 0, math.ceil(depth))),
        )

    def cores_contended(self) -> Verdict | None:
        if self.slow.cpu + self.slow.queued < _EXPLAINS * self.wait:
            return None
        return Verdict(
            "cpu",
            "CPU-bound, although the loader did not fill its cores.",
            [
                self._waited(),
                self._cpu_use(),
                f"Its threads stood in line for a core for {units.duration(self.slow.queued)} in all. "
                "One thread or lock may set the pace.",
            ],
            self._less_cpu(),
        )

    def unexplained(self) -> Verdict:
        headline = "No verdict: neither reads nor CPU use explain the wait."
        return Verdict("unknown", headline, [self._waited(), self._cpu_use()], "task=diagnose")

    def state_of_client(self, verdict: Verdict) -> list[str]:
        """What limited the rank's CPU, whether or not it decided the verdict."""
        if verdict.bottleneck == "none" or verdict.too_short or verdict.skipped_much:
            return []
        found = []
        if self.crowded:
            cores = units.count(self.host["allowed_cores"], "core")
            found.append(f"Other programs took {self.others:.1f} of the job's {cores} on {self.host['name']}.")
        if self.slow.throttled >= _NOTABLE * self.slow.wall:
            stopped = units.duration(self.slow.throttled)
            found.append(f"Its cgroup was throttled for {stopped}, summed over cores: raise the job's CPU limit.")
        if verdict.bottleneck == "cpu" and (bound := binding(self.host)):
            found.append(bound)
        return found

    def _cores_full(self) -> bool:
        return bool(self.slow.cores_busy >= _BUSY * self.slow.wall)

    def _crowded_out(self, evidence: list[str]) -> Verdict:
        queued = f"Its threads stood in line for a core for {units.duration(self.slow.queued)} in all."
        return Verdict(
            "cpu",
            "CPU-bound: other programs take the cores. Repeat the run on an idle client.",
            [*evidence, self._cpu_use(), queued],
            self._less_cpu(),
            contended=True,
        )

    def _threads(self, key: str, of_rank: int) -> str:
        """`setup` has the threads of a whole rank, but the setting counts for each accelerator."""
        return f"workload.reader.{key}={math.ceil(of_rank / self.setup['accelerators_per_rank'])}"

    def _busy(self) -> float:
        """Of its own cores or of its host's, since ranks that are not bound take cores from each other."""
        host = self.ranks.cpu[self.here].sum() / self.context.cores_of_rank[self.here].sum()
        return float(max(self.slow.cpu / self.cores, host) / self.slow.wall)

    def _cpu_bound(self, evidence: list[str]) -> Verdict:
        has = self.cores / self.setup["accelerators_per_rank"]
        headline = f"CPU-bound: loading fills {units.count(self.setup['cores'], 'core')}."
        if self.slow.compute and not self.setup["shrunk_by"]:
            needs = self.slow.cpu / self.slow.compute / self.setup["accelerators_per_rank"]
            headline = f"CPU-bound: needs {units.count(needs, 'core')} an accelerator and has {units.number(has)}."
        return Verdict("cpu", headline, [*evidence, self._cpu_use()], self._less_cpu())

    def _less_cpu(self) -> str | None:
        if self.setup["loader"] not in ("native", "tf_native", "synthetic"):
            return "loader=native"
        if self.setup["decode"]:
            return "workload.reader.decode=false"
        return "workload.reader.checksum=false" if self.setup["checksum"] else None

    def _share(self, seconds: float) -> str:
        return f"{100 * seconds / self.slow.wall:.0f}%"

    def _running(self, seconds: float) -> str:
        """A share of the steps that utilisation covers."""
        return f"{100 * seconds / self.slow.running:.0f}%"

    def _waited(self) -> str:
        if self.au is None:
            return f"{self.who} waited for data for {self._share(self.slow.wait)} of the time."
        return f"{self.who} waited for data for {self._running(self.wait)} of the time {AFTER_FIRST_STEP}."

    def _cpu_use(self) -> str:
        used = f"It used {units.number(self.slow.cpu / self.slow.wall)} of {units.count(self.cores, 'core')}"
        if self.slow.decode_cpu > 0:
            return f"{used}, {min(100 * self.slow.decode_cpu / self.slow.cpu, 100):.0f}% of that for decoding."
        return f"{used}."
