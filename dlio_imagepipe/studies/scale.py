"""`task=scale`: the most accelerators that stay above the threshold, by doubling and then bisecting."""

import math
import statistics
from dataclasses import replace

from ..benchmark.context import threshold_percent
from ..benchmark.from_config import file_count, locate
from ..config.fitting import QUICK_STEPS
from ..config.schema import Config
from ..core import units
from ..core.errors import ConfigError, DataError
from ..mpi.machine import memory_of_all_hosts
from ..mpi.world import World
from ..results.comparison import dataset_notes, demand_of, how_to_read_storage, in_brief
from ..results.study_results import Point, Scaling
from ..results.summary import Summary
from .baseline import Baseline
from .study import Study, running
from .trial import Trial, with_settings

_KEY = "accelerators"
_LEAST_SECONDS = 5.0  # of an epoch, or with short steps the prefetch queue could hold much of it
_MET, _MISSED, _TOO_SHORT, _SKIPPED, _REFUSED = "met", "missed", "too short", "skipped much", "refused"


def scale(config: Config, world: World, baseline: Baseline | None) -> int:
    check(config)
    threshold = threshold_percent(config.workload.metric)
    with running("scale", config, world, baseline) as study:
        base = on_one_dataset(config, world.size, memory_of_all_hosts(world))
        if base.workload.dataset != config.workload.dataset and not config.workload.workflow.generate_data:
            _check_generated(base, world)
        earlier = [max(int(point.settings[_KEY]) // world.size, 1) for point in study.earlier]
        trials = {count: trial_of(replace(base, accelerators_per_rank=count), world.size) for count in earlier}
        study.add(list(trials.values()))
        met, unmet, per_rank = 0, None, config.accelerators_per_rank
        while per_rank > met:
            if per_rank not in trials:
                trials[per_rank] = trial_of(replace(base, accelerators_per_rank=per_rank), world.size)
                study.add([trials[per_rank]])
            trial = trials[per_rank]
            study.measure([trial])
            if not any(each.runs for each in trials.values()):
                raise ConfigError(trial.refusal)
            trial.outcome = _outcome(study.summaries(trial.runs), threshold)
            met, unmet = (per_rank, unmet) if trial.outcome == _MET else (met, per_rank)
            per_rank = next_count(met, unmet, config.max_accelerators_per_rank)
        study.trials = [trials[count] for count in sorted(trials)]
        points = {count: trial.point(config.repeats) for count, trial in trials.items()}
        conclusion = _conclude(
            study, points.get(met), points.get(unmet or 0), threshold, config.max_accelerators_per_rank
        )
        return study.finish(conclusion, _missed(points[config.accelerators_per_rank]))


def trial_of(config: Config, ranks: int) -> Trial:
    return Trial({_KEY: str(config.accelerators_per_rank * ranks)}, config, outcome=None)


def _missed(first: Point) -> str | None:
    if first.outcome == _MET:
        return None
    if first.shrunk_by:
        return "even shrunken samples did not reach it"
    return f"{units.count(int(first.settings[_KEY]), 'accelerator')} did not reach it"


def next_count(met: int, unmet: int | None, most: int) -> int:
    """Double the largest count that met the threshold, or bisect towards one that did not. Returns `met` at the end."""
    return min(2 * met, most) if unmet is None else (met + unmet) // 2


def check(config: Config) -> None:
    if config.compute != "emulated":
        raise ConfigError(
            f"task=scale emulates accelerators, so it cannot take compute={config.compute}. Measure the step time with "
            "it in a run, and give that as workload.train.computation_time."
        )
    if not (config.workload.workflow.train and config.workload.train.computation_time.mean):
        raise ConfigError("task=scale judges utilisation, which needs training and a step time. Choose an accelerator.")
    if config.accelerators_per_rank > config.max_accelerators_per_rank:
        raise ConfigError(
            f"task=scale starts at accelerators_per_rank={config.accelerators_per_rank}, which is above "
            f"max_accelerators_per_rank={config.max_accelerators_per_rank}. Raise that."
        )


def on_one_dataset(config: Config, ranks: int, memory: int) -> Config:
    """Where `size` chooses the files, there are enough for the largest count. Smaller counts read a part."""
    config = with_settings(replace(config, task="run", strict=False), workflow={"evaluation": False})
    workload = config.workload
    if config.data is not None or workload.dataset.num_files_train is not None:
        return config

    def files(per_rank: int) -> int:
        return file_count(config, per_rank * ranks, memory)

    def steps(per_rank: int) -> int:
        samples = files(per_rank) * (workload.dataset.num_samples_per_file or 1)
        return samples // (workload.reader.batch_size * per_rank * ranks)

    least, largest = config.accelerators_per_rank, config.max_accelerators_per_rank
    if config.size == "quick":  # its size is capped, so the largest counts may get too few steps
        largest = max((count for count in range(least, largest + 1) if steps(count) >= QUICK_STEPS), default=least)
    enough = max(steps(least), math.ceil(_LEAST_SECONDS / workload.train.computation_time.mean))
    return with_settings(
        config,
        dataset={"num_files_train": files(largest)},
        train={"total_training_steps": workload.train.total_training_steps or enough},
    )


def _check_generated(config: Config, world: World) -> None:
    try:
        locate(config, world)
    except DataError as error:
        files = config.workload.dataset.num_files_train
        raise DataError(f"task=scale needs workload.dataset.num_files_train={files}. {error}") from error


def _outcome(summaries: list[Summary], threshold: float) -> str:
    if not summaries:
        return _REFUSED
    if any(summary.verdict.skipped_much for summary in summaries):
        return _SKIPPED
    if any(summary.result.au_percent is None or summary.verdict.too_short for summary in summaries):
        return _TOO_SHORT
    return _MET if statistics.median(summary.result.au_percent or 0 for summary in summaries) >= threshold else _MISSED


def _conclude(study: Study, met: Point | None, unmet: Point | None, threshold: float, most: int) -> Scaling:
    """`met` is the largest count that met the threshold, `unmet` the next one tried, and `most` a rank's limit."""
    count = int(met.settings[_KEY]) if met else 0
    exact = unmet is not None and unmet.outcome == _MISSED
    goal = f"at {threshold:g}% utilisation or more"
    evidence = [_describe(point) for point in (met, unmet) if point and point.runs]
    points = study.points()
    fastest = max(
        (point for point in points if point.runs), key=lambda point: point.median("read_bytes_per_second") or 0
    )
    needs, shrunken = demand_of(fastest, "the fastest run"), fastest.shrunk_by
    override: str | None
    if unmet and unmet.outcome == _SKIPPED and not met:
        headline = "No verdict: too much of the dataset was skipped as damaged."
    elif shrunken:
        headline, needs = " ".join(["Shrunken samples give no count of accelerators.", *needs]), []
    elif met:
        headline = f"This system feeds {'' if exact else 'at least '}{units.count(count, 'accelerator')} {goal}."
    elif exact:
        headline = f"This system does not feed one accelerator a rank {goal}."
    else:
        headline = "No verdict: the epochs are too short, even with one accelerator a rank."
    if unmet is None:
        evidence.append(f"The search ended at max_accelerators_per_rank={most}.")
        override = f"max_accelerators_per_rank={4 * most}"
    elif unmet.outcome == _REFUSED:
        evidence.append(f"{unmet.settings[_KEY]} accelerators were refused. {unmet.reason}")
        override = None
    else:
        verdict = study.summaries([unmet.median_run])[0].verdict
        evidence.append(" ".join([verdict.headline, *verdict.evidence] if exact else verdict.evidence))
        override = verdict.override if exact else None
    if shrunken:
        override = "size=full"
    judged = [point.au_percent for point in (met, unmet if exact else None) if point]
    if any(each and each.min < threshold <= each.max for each in judged):
        evidence.append("The repeats fall on both sides of the threshold, so the count is within the noise.")
    if met and not met.reads_storage:
        evidence.append("No storage result: the synthetic loader reads nothing.")
    elif met and any(run.cache in ("warm", "mixed") for run in met.runs):
        evidence.append(f"No storage result: memory served the reads. {how_to_read_storage([met])}")
    return Scaling(
        headline,
        [*evidence, *needs, *dataset_notes(points)],
        override,
        accelerators=count if (met or exact) and not shrunken else None,
        is_lower_bound=not exact,
        threshold_percent=threshold,
        needed_bytes_per_second=fastest.needed_bytes_per_second,
    )


def _describe(point: Point) -> str:
    count = units.count(int(point.settings[_KEY]), "shrunken stream") if point.shrunk_by else point.settings[_KEY]
    unjudged = {_TOO_SHORT: "the epochs were too short to judge", _SKIPPED: "too much was skipped to judge"}
    return f"With {count}: {unjudged.get(str(point.outcome)) or in_brief(point)}."
