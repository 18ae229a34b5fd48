import gc
import os
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings
from s3_fixtures import proxy, s3, s3_server  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, and the processes that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# With three frameworks loaded, each full collection walks millions of objects.
gc.set_threshold(50_000, 20, 100)
_SLOWEST_FIRST = ("pipe", "native", "benchmark", "mpi", "studies", "loaders")
_SLOW_FIXTURES = {"bench", "job", "module_job", "python", "hosts", "mpich", "open_mpi", "sanitized", "s3_server"}
_SLOW_FIXTURES |= {"wheel", "shared_data"}
_FRAMEWORKS = {"tf_native", "tensorflow", "as_tf_dataset", "dali", "pytorch", "keras", "torch"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks tests that start a process or a framework as slow. Quick files come last, so the workers end together."""
    for item in items:
        case = item.name.partition("[")[2].removesuffix("]")
        if _SLOW_FIXTURES.intersection(item.fixturenames) or _FRAMEWORKS.intersection(case.split("-")):
            item.add_marker(pytest.mark.slow)
    places = {folder: place for place, folder in enumerate(_SLOWEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))


@pytest.fixture(autouse=True, scope="session")
def private_index_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    """Real photos and other projects' files, which are not ours to distribute."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no real data beside the checkout")
    return folder


@pytest.fixture(scope="session")
def slow_io(tmp_path_factory):
    """Makes the environment of a command whose storage is slow: see slow_io.c."""
    library = tmp_path_factory.mktemp("shim") / "slow_io.so"
    source = Path(__file__).parent / "shim" / "slow_io.c"
    subprocess.run(["cc", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)

    def environment(prefix, **settings):
        variables = {f"SLOW_IO_{name.upper()}": str(value) for name, value in settings.items()}
        return {"LD_PRELOAD": str(library), "SLOW_IO_PREFIX": str(Path(prefix).resolve()), **variables}

    return environment


@pytest.fixture
def write_texts(tmp_path):
    """Writes files of one line, such as a cgroup's, by their paths below `tmp_path`, and gives that folder."""

    def write(texts):
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        return tmp_path

    return write
