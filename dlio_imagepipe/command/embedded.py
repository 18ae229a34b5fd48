"""The benchmark as a call in a user's program or notebook."""

from collections.abc import Sequence
from pathlib import Path

from omegaconf import DictConfig

from ..benchmark import output
from ..config import Command, parse_command, parse_composed
from ..core.errors import ConfigError, DataError, GateError
from ..core.usage import restart_clock
from ..mpi import startup
from ..mpi.world import World
from ..results.folder import RESULTS, SUMMARY, read_results, read_summary
from ..results.study_results import StudyResults
from ..results.summary import ShortSummary
from ..storage import restoring_stores
from .tasks import perform


def run_benchmark(config: DictConfig | Sequence[str]) -> ShortSummary | StudyResults | None:
    """Run a config that `hydra.compose` made, or a list of the command's arguments. Call it on the main thread.

    Returns the record of summary.json, or of a study's results.json, and None for other tasks. Bad input
    raises `ValueError` or `DataError`. Under mpirun every rank makes the call, with rank 0's config, and a failure
    during a run ends the job, since other ranks may be stuck. In a single process that failure is raised too.
    A regression under `fail_on_regression`, or a dry run that does not fit, raises `GateError` on every rank.
    """
    if isinstance(config, str):
        raise ConfigError("Give the command's arguments as a list, such as ['workload=resnet50', 'loader=native'].")
    restart_clock()
    world = World(startup.connect(), embedded=True)
    with world.aborter.listening(), restoring_stores():
        try:
            command = world.on_rank_0(lambda: _parse(config))
            with output.holding_claims(world) as folders:
                perform(command, world)
            record = world.on_rank_0(lambda: _record_in(folders[0])) if folders else None
            gate_failure = world.on_rank_0(lambda: world.gate_failure)
        except (ConfigError, DataError) as error:
            if not world.aborter.all_arrive():
                world.fail(error)
            raise
        except (Exception, KeyboardInterrupt) as error:
            world.fail(error)
    if gate_failure:
        rejection = GateError(gate_failure)
        rejection.record = record
        raise rejection
    return record


def _parse(config: DictConfig | Sequence[str]) -> Command:
    return parse_composed(config) if isinstance(config, DictConfig) else parse_command(config)


def _record_in(folder: Path) -> ShortSummary | StudyResults | None:
    if (folder / RESULTS).exists():
        return read_results(folder)
    return read_summary(folder) if (folder / SUMMARY).exists() else None
