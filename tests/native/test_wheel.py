"""The portable wheel, installed where there is no compiler, no MPI and no checkout."""

import json
import platform
import subprocess
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_LEFT_OUT = ("dlio_imagepipe", "_editable", "__editable__", "mpich")
_LOADED_LIBRARIES = "import dlio_imagepipe._engine as engine; print(open('/proc/self/maps').read())"


def output(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return Path(output(ROOT / "scripts" / "wheel", tmp_path_factory.mktemp("dist")).strip())


@pytest.fixture(scope="module")
def elsewhere(wheel, tmp_path_factory):
    """A new environment with the wheel. Its dependencies are links to ours, which saves fetching TensorFlow again."""
    prefix = tmp_path_factory.mktemp("elsewhere")
    venv.create(prefix, symlinks=True)
    (packages,) = prefix.glob("lib/python*/site-packages")
    for package in Path(sysconfig.get_path("platlib")).iterdir():
        if not package.name.startswith(_LEFT_OUT):
            (packages / package.name).symlink_to(package)

    def python(*arguments):
        bare = {"PATH": str(prefix / "bin"), "HOME": str(prefix), "MPI4PY_LIBMPI": str(prefix / "no_such_library")}
        return output("python", *arguments, env=bare, cwd=prefix)

    python("-m", "pip", "install", "--no-index", "--no-compile", wheel)
    return prefix, python


def test_the_main_job_runs_from_the_wheel(elsewhere):
    prefix, python = elsewhere
    small = ["dataset.num_files_train=16", "dataset.num_files_eval=0", "reader.batch_size=4", "train.epochs=1"]
    python("-m", "dlio_imagepipe", "workload=resnet50", "output=out", *(f"workload.{setting}" for setting in small))
    summary = json.loads((prefix / "out" / "summary.json").read_text())
    assert (summary["status"], summary["per_epoch"][0]["samples"]) == ("complete", 16)
    assert (summary["setup"]["loader"], summary["versions"]["mpi"]) == ("tf_native", "none")


def test_running_inside_the_checkout_says_what_to_do(elsewhere):
    command = [elsewhere[0] / "bin" / "python", "-m", "dlio_imagepipe", "workload=resnet50"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 2
    assert "run from another directory" in done.stderr and "Traceback" not in done.stderr


def test_the_codecs_that_load_are_those_of_the_wheel(elsewhere):
    prefix, python = elsewhere
    paths = {Path(line.split(maxsplit=5)[5]) for line in python("-c", _LOADED_LIBRARIES).splitlines() if "/" in line}
    ours = {path for path in paths if path.name.startswith(("libjpeg", "libhwy", "libdeflate", "libdlio", "_engine"))}
    assert any(path.name.startswith("libjpeg") and path.parent.name == "dlio_imagepipe.libs" for path in ours)
    assert all(path.is_relative_to(prefix.resolve()) for path in ours), ours


def test_the_wheel_is_manylinux_and_has_the_licences_of_its_codecs(wheel):
    assert "manylinux" in wheel.name
    if platform.libc_ver() == ("glibc", "2.36"):
        assert "manylinux_2_34" in wheel.name  # built on Debian 12, it must still suit RHEL 9
    with zipfile.ZipFile(wheel) as archive:
        paths = [Path(name) for name in archive.namelist() if not name.endswith("/")]
        notices = {path.stem: archive.read(str(path)) for path in paths if path.parent.name == "bundled"}
    bundled = {path.name.partition("-")[0] for path in paths if path.parent.name == "dlio_imagepipe.libs"}
    assert {"libjpeg", "libhwy"} <= bundled and bundled | {"nanobind", "robin_map", "NOTICE"} == set(notices)
    assert b"Independent JPEG Group" in notices.pop("NOTICE")
    assert all(b"copyright" in text.lower() for text in notices.values())
