"""`dry_run=true`: the runs that a command would make, and what each would need. Nothing is written.

It calls the run's own checks, so it refuses what the run would.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..benchmark import checks, data, from_config
from ..benchmark.gpu import RankGpu
from ..benchmark.run import loader_of
from ..benchmark.splits import Split, index_split, splits_of
from ..config import Config, Point
from ..config.fitting import unshrunk_length
from ..config.schema import PlannedJob, Reader
from ..core import units
from ..core.cores import core_budget
from ..core.errors import ConfigError, DataError, StorageError
from ..dataset.index import listing_once, saving_nothing
from ..dataset.recipe import Recipe
from ..loaders import loader_class
from ..loaders.job import Job
from ..mpi.machine import memory_of_all_hosts
from ..mpi.world import World
from ..results.comparison import label
from ..storage import absolute
from . import diagnose, limits, resume, scale
from .limits import Row
from .needs import Data, JobSize, Needs, SplitSize, unwritten_data
from .starting_state import CACHE_SHARE
from .trial import Trial, folder_name

_SEARCH = "task=scale doubles through these counts until one misses the threshold, and then bisects."


def dry_run(points: Sequence[Point], config: Config, world: World, *, resumes: bool) -> int:
    """`config` is that of the first point that can run. Returns the exit status."""
    results = None if config.task == "generate" else from_config.asked_folder(config)
    planner, rows, remarks = _Planner(config.plan, world), list[Row](), list[tuple[str, str]]()
    studies: dict[str, list[tuple[Trial, Needs]]] = {}  # by subfolder
    with saving_nothing(), listing_once():
        for place, point in enumerate(points):
            try:
                if point.config is None:
                    raise ConfigError(point.refusal)
                planned = planner.trials_of(point.config, point.swept)
            except (ConfigError, DataError) as error:
                if len(points) == 1 or isinstance(error, StorageError):
                    raise
                remarks.append(("Refused", f"{label(point.swept)}: {error}"))
                continue
            subfolder = folder_name(place, point.swept) if config.task != "run" and len(points) > 1 else ""
            studies.setdefault(subfolder, []).extend(planned)
            for trial, needs in planned:
                settings = point.swept | trial.settings
                runs = point.config.repeats * (1 + trial.warm_up) if results else 0
                rows.append(Row(label(settings) if settings else "", needs, runs))
                remarks += [("Note", note) for note in _notes(trial.config or config, needs, runs)]
    if not rows:
        raise ConfigError(f"No point of the sweep can run. The first: {remarks[0][1]}")
    if resumes and results:
        for subfolder, planned in studies.items():
            world.on_rank_0(partial(_check_resumable, results / subfolder, config.task, planned, planner.size))
    if config.task == "scale":
        remarks.append(("Note", _SEARCH))
    remarks = sorted(dict.fromkeys(remarks), key=lambda remark: remark[0] == "Note")
    return world.on_rank_0(lambda: limits.tell(rows, remarks, config.plan, planner.size, results, world))


class _Planner:
    """All ranks make the same calls. Runs that share a dataset get the same `Data`."""

    def __init__(self, plan: PlannedJob, world: World) -> None:
        self.size, self._world = _job_size(plan, world), world
        self._runs_here = not (plan.ranks or plan.hosts)
        self._datasets: dict[object, Data] = {}

    def trials_of(self, config: Config, swept: dict[str, str]) -> list[tuple[Trial, Needs]]:
        """A point's run, its passes of a diagnosis, or its counts of accelerators."""
        size = self.size
        if config.task == "generate":
            return [(Trial(swept, config), Needs(config.workload, self._data_of(config)))]
        if config.task == "run":
            return [(Trial(swept, config), self._needs_of(config))]
        if config.task == "diagnose":
            diagnose.check(config)
            train, room = self._data_of(config).splits["train"], int(CACHE_SHARE * size.host_memory)
            passes = diagnose.passes_of(
                config, train.index.root, train.stored_bytes, train.samples, room, size.host_ranks
            )
            return [(trial, self._needs_of(trial.config)) for trial in passes if trial.config]
        scale.check(config)
        base = scale.on_one_dataset(config, size.ranks, size.memory)
        count, planned = config.accelerators_per_rank, [(scale.trial_of(base, size.ranks), self._needs_of(base))]
        with suppress(ConfigError, DataError):  # a count that is refused ends the search
            while count < (count := scale.next_count(count, None, config.max_accelerators_per_rank)):
                larger = replace(base, accelerators_per_rank=count)
                planned.append((scale.trial_of(larger, size.ranks), self._needs_of(larger)))
        return planned

    def _needs_of(self, config: Config) -> Needs:
        workload, size, world, needs = config.workload, self.size, self._world, Needs(config.workload)
        if splits := splits_of(workload.workflow):
            checks.check_compute(workload, config.compute, config.accelerators_per_rank, strict=config.strict)
            if config.feed == "cuda" and self._runs_here:
                RankGpu(config.feed, world).close()
            needs.data = found = self._data_of(config)
            for split in splits:
                if split not in found.splits:
                    raise ConfigError("Evaluation needs files of its own. Set workload.dataset.num_files_eval=N.")
                job = from_config.job_of(config, found.splits[split].index, split, size.ranks, size.rank_cores)
                checks.check_samples(job, workload, config.compute)
                needs.add_passes(split, job, size, emulated=config.compute == "emulated")
                with world.watchdog.starting_up():
                    world.on_every_rank(partial(self._try_loader, job, workload.reader, found))
            if workload.reader.read_type == "memory" and workload.reader.data_loader != "synthetic":
                checks.check_can_be_cached(found.splits[splits[0]].index.root)
                needs.host_memory += sum(found.splits[split].stored_bytes for split in splits)
        if workload.workflow.checkpoint:
            with world.watchdog.starting_up():
                world.on_every_rank(lambda: needs.add_checkpoints(size, world.rank if self._runs_here else None))
        return needs

    def _try_loader(self, job: Job, reader: Reader, found: Data) -> None:
        """A loader refuses a job when it is made, and reads only once it is asked for a batch."""
        if not self._runs_here:  # this host's limits on threads say nothing of the job's
            job = replace(job, cores=1, accelerators=1, read_threads=1, decode_threads=1)
        if found.unwritten:
            if reader.loader:  # a plug-in may open the files at once
                return
            # The index counts one sample a file, and lacks the layouts that tell whether the engine can read directly.
            may_be_direct = loader_class(reader.data_loader).uses_engine and not job.storage.counts_requests
            decodes_table = job.decode and job.index.reader.has_columns  # which always takes Python
            job = replace(job, drop_last=False, direct=job.direct and (decodes_table or not may_be_direct))
        loader_of(job, reader).close()

    def _data_of(self, config: Config) -> Data:
        workload, size, world = config.workload, self.size, self._world
        recipe = from_config.recipe_of(config, size.ranks, size.memory)
        if root := config.data or self._find(config, recipe):
            splits: list[Split] = ["train"] if config.task == "generate" else splits_of(workload.workflow)
            key: object = root, repr(workload.dataset), workload.reader.on_error, workload.reader.cache, *splits
            if key not in self._datasets:
                sizes = {split: SplitSize.of(index_split(workload, world, root, split)) for split in splits}
                self._datasets[key] = Data(absolute(root), sizes)
            return self._datasets[key]
        assert recipe
        if (key := (recipe, workload.dataset.data_folder)) not in self._datasets:
            taken = {each.folder for each in self._datasets.values()}
            self._datasets[key] = world.on_rank_0(lambda: unwritten_data(recipe, workload.dataset, size, taken))
        return self._datasets[key]

    def _find(self, config: Config, recipe: Recipe | None) -> str | None:
        """The folder of the dataset, or None if it has yet to be generated."""
        if recipe and config.workload.workflow.generate_data:
            return data.find_generated(recipe, config.workload.dataset, self._world)
        try:
            return data.find(recipe, config.workload.dataset, self._world)
        except DataError as error:
            if recipe is None or isinstance(error, StorageError):
                raise
            return None


def _job_size(plan: PlannedJob, world: World) -> JobSize:
    ranks, hosts_here = plan.ranks or world.size, round(world.total(world.host.rank == 0))
    if plan.hosts and plan.hosts > ranks:
        raise ConfigError(
            f"plan.hosts={plan.hosts} is more than the job's {units.count(ranks, 'rank')}. Set plan.ranks."
        )
    hosts, memory_here = plan.hosts or min(hosts_here, ranks), memory_of_all_hosts(world) // hosts_here
    memory = round((plan.host_memory_GB or 0) * 2**30) or memory_here
    cores = world.host.total(core_budget(world.host)) * hosts / ranks
    cores = max(cores, 1) if plan.hosts else cores  # other hosts have a core for each rank, whatever this one has
    return world.on_rank_0(lambda: JobSize(ranks, hosts, memory, cores, 1e6 * (plan.storage_MB_per_second or math.inf)))


def _check_resumable(folder: Path, task: str, planned: Sequence[tuple[Trial, Needs]], size: JobSize) -> None:
    finished = resume.finished_points(folder, "sweep" if task == "run" else task)
    for trial, needs in planned:
        if runs := resume.take_runs(finished, trial.settings):
            trial.check_same(folder / runs[0].folder, size.ranks, size.hosts)
            if needs.data and not needs.data.unwritten:
                resume.check_same_dataset(folder / runs[0].folder, next(iter(needs.data.splits.values())).index)
    if task != "scale":  # which also takes over the counts of its bisection
        resume.check_none_left(folder, finished)


def _notes(config: Config, needs: Needs, runs: int) -> Iterator[str]:
    yield from config.warnings
    yield from (guess for each in (needs.data.splits.values() if needs.data else ()) for guess in each.index.guesses)
    if (needs.data and unshrunk_length(config)) or (needs.checkpoints and needs.checkpoints.shrunk_by > 1):
        yield "The samples or checkpoints are shrunken. For the workload's own, plan with size=full."
    if runs and not config.plan.storage_MB_per_second:
        yield "Times leave out all waiting for the storage. Give its speed as plan.storage_MB_per_second=RATE."
    if needs.steps and config.compute != "emulated":
        yield f"Times leave out the steps of compute={config.compute}, which only a run can measure."
    if needs.epochs and config.workload.train.duration:
        yield "train.duration may end a run sooner, so its steps, bytes and checkpoints are upper bounds."
    if config.resume:
        yield "Runs that resume=true would take over are counted too."
