"""The command: `[mpirun -n N] python -m dlio_imagepipe workload=NAME [overrides]`."""

import atexit
import gc
import io
import os
import sys
import time
from collections.abc import Sequence
from functools import partial

from .core.build_check import check_engine_is_built
from .core.errors import ConfigError, DataError
from .core.launch_environment import launched_rank

_BAD_INPUT = 2
_OBJECTS_BEFORE_FIRST_COLLECTION = 500_000
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status. Worker processes import this module too, so it loads MPI only when called."""
    # Nothing here multiplies matrices, and OpenBLAS's idle threads spin on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make some 300,000 objects that live to the end. Searching them for cycles took a fifth of a short run.
    gc.set_threshold(_OBJECTS_BEFORE_FIRST_COLLECTION)
    atexit.register(gc.freeze)  # Python would search them once more as it exits
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    from .core.framework_noise import silence_frameworks
    from .mpi import startup
    from .mpi.abort import Failure, print_error
    from .mpi.world import World

    silence_frameworks()
    try:
        check_engine_is_built()
        world = World(startup.connect())
    except ConfigError as error:
        if launched_rank() == 0:
            print_error(str(error))
        else:  # a launcher ends all ranks when one exits, and rank 0 must print first
            time.sleep(2)
        return _BAD_INPUT
    with world.aborter.listening():
        try:
            from .benchmark.output import holding_claims
            from .command.tasks import perform
            from .config import parse_command

            arguments = list(sys.argv[1:] if argv is None else argv)
            with holding_claims(world):
                command = world.on_rank_0(lambda: parse_command(arguments))
                gc.freeze()
                gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
                return perform(command, world)
        except (ConfigError, DataError) as error:
            if not world.aborter.all_arrive():
                world.aborter.abort(Failure(str(error), exit_status=_BAD_INPUT))
            world.on_rank_0(partial(print_error, str(error)))
            return _BAD_INPUT
        except (Exception, KeyboardInterrupt) as error:
            world.fail(error)


if __name__ == "__main__":
    sys.exit(main())
