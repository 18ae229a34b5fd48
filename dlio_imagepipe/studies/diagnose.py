"""`task=diagnose`: passes that each leave out a cause, and the lost time split by their differences."""

import statistics
from dataclasses import dataclass, replace
from typing import Any

from ..benchmark.from_config import locate
from ..benchmark.splits import index_split
from ..config.schema import Config, Seconds
from ..core import units
from ..core.errors import ConfigError
from ..mpi.world import World
from ..results.cache_state import STEPS_AN_EPOCH
from ..results.comparison import dataset_notes, demand_of
from ..results.study_results import Diagnosis
from ..results.summary import Summary
from ..storage import storage_for
from .baseline import Baseline
from .starting_state import cache_room
from .study import running
from .trial import Trial, with_settings

_CAUSES = {
    "storage": ("storage", "Storage"),
    "decoding": ("cpu", "Decoding"),
    "transfer": ("transfer", "Copying to the GPU"),
    "synchronisation": ("sync", "Synchronisation"),
}
_LEAST_CACHED_RATE = 0.9  # of the cold pass's; below it, something disturbed the clients
_CACHE_MARGIN = 2  # a pass may read more than it delivers


@dataclass(frozen=True)
class Losses:
    """Seconds that a step loses in each pass, and two parts that were measured inside passes."""

    synthetic: float
    cached_bytes: float
    cached: float
    cold_bytes: float
    cold: float
    copies: float = 0.0  # the part of `synthetic` that went to copies to the GPU
    slow_rank: float = 0.0  # the part of `cold` that one slow rank caused
    client_bound: bool = False  # the CPU limits `cached_bytes`, so its loss is not the storage's


def split(losses: Losses) -> dict[str, float]:
    """The cold pass's loss by cause. Reads and decoding overlap, so they share theirs by what each costs alone."""
    harness = min(losses.synthetic, losses.cold)
    transfer = min(losses.copies, harness)
    slow_rank = min(losses.slow_rank, losses.cold - harness)
    loading = losses.cold - harness - slow_rank
    client = max(losses.cached_bytes - losses.synthetic, 0.0) if losses.client_bound else 0.0
    reads = max(losses.cold_bytes - losses.synthetic - client, 0.0)
    decodes = max(losses.cached - losses.cached_bytes, 0.0) + client
    decoding = loading * decodes / (reads + decodes) if decodes else 0.0
    return {
        "storage": loading - decoding,
        "decoding": decoding,
        "transfer": transfer,
        "synchronisation": harness - transfer + slow_rank,
    }


def check(config: Config) -> None:
    if config.workload.reader.data_loader == "synthetic" or not config.workload.workflow.train:
        raise ConfigError("task=diagnose examines how training data is read. Turn on training, with a real loader.")


def diagnose(config: Config, world: World, baseline: Baseline | None = None) -> int:
    check(config)
    with running("diagnose", config, world, baseline) as study:
        index = index_split(config.workload, world, locate(config, world), "train")
        host_ranks = max(world.all_gather(lambda: world.host.size))
        trials = passes_of(config, index.root, index.stored_bytes, index.sample_count, cache_room(world), host_ranks)
        study.add(trials)
        study.measure(trials)
        if refused := next((trial for trial in reversed(trials) if trial.refusal), None):
            raise ConfigError(f"The {refused.label} pass cannot run. {refused.refusal}")
        summaries = {trial.label: study.summaries(trial.runs) for trial in trials}
        conclusion, points = _conclude(summaries), study.points()
        conclusion.evidence += [*demand_of(points[-1], "the cold pass"), *dataset_notes(points)]
        missed = "the cold pass gave no verdict" if conclusion.bottleneck == "unknown" else "the cold pass missed it"
        return study.finish(conclusion, None if conclusion.bottleneck == "none" else missed)


def passes_of(config: Config, root: str, stored_bytes: int, samples: int, room: int, host_ranks: int) -> list[Trial]:
    """All passes take the same steps of one epoch, and no more than the `room` of a host's page cache can hold."""
    workload = config.workload
    steps, fits = workload.train.total_training_steps or STEPS_AN_EPOCH, stored_bytes <= room
    has_cache = not storage_for(root).counts_requests
    if has_cache and not fits:
        per_step = stored_bytes / samples * workload.reader.batch_size * config.accelerators_per_rank
        fitting = int(room / (_CACHE_MARGIN * per_step * host_ranks))
        steps = min(steps, max(fitting, 1))
    base = with_settings(
        replace(config, task="run", strict=False),
        workflow={"checkpoint": False, "evaluation": False},
        train={"epochs": 1, "total_training_steps": steps},
    )
    cold = {"cache": "direct" if workload.reader.cache == "direct" else "evict" if has_cache else "keep"}
    cached = {"cache": "keep", "flush_command": None}
    bytes_only = {"decode": False, "checksum": False, "preprocess_time": Seconds()}
    readers: dict[str, dict[str, Any]] = {
        "synthetic": {
            **cached,
            "data_loader": "synthetic",
            "loader": None,
            "on_error": "stop",
            "preprocess_time": Seconds(),
        },
        "cached bytes-only": cached | bytes_only,
        "cached": cached,
        "bytes-only": cold | bytes_only,
        "cold": cold,
    }
    if replace(workload.reader, **readers["bytes-only"]) == replace(workload.reader, **readers["cold"]):
        del readers["cached bytes-only"], readers["bytes-only"]
    return [
        Trial({"pass": name}, with_settings(base, reader=reader), warm_up=name.startswith("cached") and not fits)
        for name, reader in readers.items()
        if has_cache or not name.startswith("cached")
    ]


def _steps(summary: Summary) -> int:
    return sum(epoch.steps for epoch in summary.per_epoch)


def _loss(summary: Summary) -> float:
    """The seconds that a step loses. The first step is left out wherever utilisation leaves it out."""
    compute, au = summary.result.compute_seconds or 0.0, summary.result.au_percent
    return (max(compute * (100 / au - 1), 0.0) if au else summary.seconds - compute) / _steps(summary)


def _typical(summaries: list[Summary]) -> Summary:
    return sorted(summaries, key=_loss)[len(summaries) // 2]


def _copies(summary: Summary) -> float:
    """The time of a step's copy to the GPU that the step before did not hide."""
    seconds, hidden = summary.gpu.copy_seconds, summary.gpu.copy_hidden_percent
    return seconds * (1 - (hidden or 0) / 100) / _steps(summary) if seconds else 0.0


def _slow_rank(summary: Summary) -> float:
    """Equal ranks also wait unequally, so a difference counts only if the verdict names a slow rank."""
    *others, slowest = sorted(rank.wait_seconds or 0.0 for rank in summary.ranks)
    blamed = others and summary.verdict.bottleneck == "sync"
    return (slowest - statistics.median(others)) / _steps(summary) if blamed else 0.0


def _losses(passes: dict[str, list[Summary]], lost: dict[str, float]) -> Losses:
    # Synthetic batches stay on the GPU and bytes-only ones are small, so those passes are charged the copies too.
    copies = statistics.median(map(_copies, passes.get("cached", passes["cold"])))
    cached_bytes = passes.get("cached bytes-only") or passes.get("cached")
    cold_bytes = lost["bytes-only"] + copies if "bytes-only" in lost else lost["cold"]
    if not cached_bytes:  # An object store has no cached passes, so decoding is charged with what it adds to the reads.
        added = max(lost["cold"] - cold_bytes, 0.0)
        lost = lost | {"cached bytes-only": lost["synthetic"], "cached": lost["synthetic"] + copies + added}
    return Losses(
        synthetic=lost["synthetic"] + copies,
        cached_bytes=lost["cached bytes-only"] + copies if "cached bytes-only" in lost else lost["cached"],
        cached=lost["cached"],
        cold_bytes=cold_bytes,
        cold=lost["cold"],
        copies=copies,
        slow_rank=statistics.median(map(_slow_rank, passes["cold"])),
        client_bound=bool(cached_bytes and _typical(cached_bytes).verdict.bottleneck == "cpu"),
    )


def _lacked_cpu(passes: dict[str, list[Summary]]) -> str | None:
    """The pass that reads the storage but cannot show its cost, because the CPU limited it."""
    if _typical(passes["cold"]).verdict.contended:
        return "cold"
    name = "bytes-only" if "bytes-only" in passes else "cold"
    return name if _typical(passes[name]).verdict.bottleneck == "cpu" else None


def _conclude(passes: dict[str, list[Summary]]) -> Diagnosis:
    lost = {name: statistics.median(map(_loss, summaries)) for name, summaries in passes.items()}
    losses = _losses(passes, lost)
    loss_by_cause, cold = split(losses), _typical(passes["cold"])
    cause = max(loss_by_cause, key=loss_by_cause.__getitem__)
    bottleneck, subject = _CAUSES[cause]
    if cause == "decoding" and not cold.setup.decode:
        subject = "The loader's own work, counted as decoding,"
    verdict, limited = cold.verdict, _lacked_cpu(passes)
    names = {"storage": "storage at most"} if limited else {}
    each = ", ".join(f"{names.get(name, name)} {units.duration(seconds)}" for name, seconds in loss_by_cause.items())
    evidence = [f"Each step of the cold pass loses {units.duration(losses.cold)}: {each}.", *_caveats(passes)]
    by_itself = " ".join(["The cold pass by itself:", verdict.headline, *verdict.evidence])
    unjudged = verdict.too_short or verdict.skipped_much
    if unjudged or verdict.bottleneck == "none":
        bottleneck, headline, override = verdict.bottleneck, verdict.headline, verdict.override
        evidence = verdict.evidence if unjudged else evidence
    elif limited and cause == "storage":  # a slow store and a lack of CPU both explain that loss
        unjudged, limit = True, _typical(passes[limited]).verdict
        bottleneck, override = ("cpu", verdict.override) if verdict.bottleneck == "cpu" else ("unknown", None)
        headline = f"The storage's share was not measured: the CPU limited the {limited} pass. {limit.headline}"
        each = ", ".join(f"{name} {units.duration(seconds)}" for name, seconds in lost.items())
        evidence[:1] = [f"A step loses, in each pass: {each}.", by_itself]
    else:
        headline = f"{subject} causes {100 * loss_by_cause[cause] / losses.cold:.0f}% of the lost time."
        override = _override(cause, passes) if verdict.bottleneck != bottleneck else verdict.override
        evidence.insert(1, by_itself)
        if verdict.contended:
            bottleneck, override = "cpu", verdict.override
            headline = f"{verdict.headline} {headline}" if cause == "decoding" else verdict.headline
    override = None if override == "task=diagnose" else override
    return Diagnosis(headline, evidence, override, bottleneck, None if unjudged else loss_by_cause, lost)


def _override(cause: str, passes: dict[str, list[Summary]]) -> str | None:
    """The override of the pass that isolates the cause, if that pass's verdict agrees."""
    name = {"storage": "bytes-only", "decoding": "cached"}.get(cause, "synthetic")
    verdict = _typical(passes.get(name, passes["cold"])).verdict
    return verdict.override if verdict.bottleneck == _CAUSES[cause][0] else None


def _rate(summaries: list[Summary]) -> float:
    return statistics.median(summary.result.samples_per_second or 0.0 for summary in summaries)


def _caveats(passes: dict[str, list[Summary]]) -> list[str]:
    found = []
    if "bytes-only" not in passes:
        found.append("This workload decodes nothing, so the cold pass is its bytes-only pass.")
    if "cached" not in passes:
        found.append(
            "No client caches an object store, so no pass is cached. Decoding counts for what it adds to reads."
        )
    for name, wanted in (("cached", {"warm"}), ("cold", {"cold", "bypassed"})):
        if others := {summary.result.cache or "unknown" for summary in passes.get(name, ())} - wanted:
            found.append(f"The {name} pass is not proven {name}: its cache state was {' or '.join(sorted(others))}.")
    if "cached" in passes and _rate(passes["cached"]) < _LEAST_CACHED_RATE * _rate(passes["cold"]):
        found.append("The cached pass was slower than the cold one, so the clients were disturbed. Use repeats=3.")
    if contended := [name for name, runs in passes.items() if any(run.verdict.contended for run in runs)]:
        found.append(f"Other programs or a quota took the CPU in these passes: {', '.join(contended)}.")
    if passes["cold"][0].setup.feed != "cuda":
        found.append("Nothing was copied to a GPU, so transfer costs nothing here.")
    return found
