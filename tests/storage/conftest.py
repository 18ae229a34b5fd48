import multiprocessing
import subprocess
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def strict_process(tmp_path_factory):
    """Starts a process under strict_io.c, and gives a function that calls functions there."""
    library = tmp_path_factory.mktemp("shim") / "strict_io.so"
    source = Path(__file__).parents[1] / "shim" / "strict_io.c"
    subprocess.run(["cc", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)

    @contextmanager
    def start(**settings):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("LD_PRELOAD", str(library))
                for name, value in settings.items():
                    patch.setenv(f"STRICT_IO_{name.upper()}", str(value))
                pool.submit(int).result()
            yield lambda function, *arguments: pool.submit(function, *arguments).result()

    return start
