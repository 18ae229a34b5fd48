"""DLIO itself and our command, on DLIO's workloads and the same warm files, with no step time."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import ours
from inputs import link_many
from interleave import interleave
from peers import CORES

# What DLIO's workloads need besides our own packages, which it shares: both get the same TensorFlow and PyTorch.
REQUIREMENTS = ("dlio_benchmark==2.0.0", "pydftracer==1.0.2", "pandas", "python-dateutil", "psutil")


class Workload(NamedTuple):
    name: str
    written_files: int  # about 1 GB, linked to make `files`
    files: int
    batch_size: int
    step_seconds: float
    utilisation: float  # the least that passes
    decoding: tuple[str, ...] = ()  # what our run needs with decoding on

    @property
    def samples_needed(self) -> float:
        """By one accelerator, each second."""
        return self.utilisation * self.batch_size / self.step_seconds


WORKLOADS = (
    # Its arrays differ in shape, so each one is a batch of its own. DLIO builds them, and then batches a constant.
    Workload("unet3d_h100", 7, 28, 7, 0.323, 0.9, ("workload.reader.batch_size=1",)),
    Workload("resnet50_h100", 8, 16, 400, 0.224, 0.9),
    Workload("cosmoflow_h100", 256, 1024, 1, 0.0035, 0.7),
)


class Rates(NamedTuple):
    per_second: float
    per_cpu_second: float


def environment(folder: Path) -> Path:
    """DLIO's interpreter. The first call installs DLIO, apart from our packages."""
    python, stamp = folder / "bin" / "python", folder / "requirements.txt"
    wanted = "\n".join([f"# on top of {sys.prefix}", *REQUIREMENTS])
    if not stamp.exists() or stamp.read_text() != wanted:
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-deps", *REQUIREMENTS], check=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        (packages / "shared.pth").write_text("\n".join(path for path in sys.path if path.endswith("site-packages")))
        stamp.write_text(wanted)
    return python


def variables() -> dict[str, str]:
    """DLIO must find our MPI. Its profiler is on unless it is switched off, and would slow it."""
    libraries = filter(None, (f"{sys.prefix}/lib", os.environ.get("LD_LIBRARY_PATH")))
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(libraries), "DFTRACER_ENABLE": "0"}


def dataset(workload: Workload, parent: Path) -> Path:
    folder = parent / workload.name
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=parent) as scratch:
            settings = [f"data_folder={scratch}", f"num_files_train={workload.written_files}"]
            command = [sys.executable, "-m", "dlio_imagepipe", "task=generate", f"workload={workload.name}"]
            subprocess.run(command + [f"workload.dataset.{each}" for each in settings], check=True, capture_output=True)
            train = next(Path(scratch).rglob("train"))
            link_many(sorted(train.iterdir()), train, workload.files)
            Path(scratch, "linked", "valid").mkdir(parents=True)  # DLIO lists it
            shutil.move(train, Path(scratch, "linked"))
            Path(scratch, "linked").rename(folder)
    return folder


def dlio(python: Path, workload: Workload, folder: Path, rounds: int) -> Callable[[], Rates]:
    """An epoch a round, after one that starts its workers. One more never runs, so DLIO does not end in our turn."""
    output = folder.with_suffix(".dlio")
    output.mkdir(exist_ok=True)
    settings = [f"dataset.data_folder={folder}", f"dataset.num_files_train={workload.files}"]
    settings += ["train.computation_time=0", f"train.epochs={rounds + 2}", "workflow.checkpoint=false"]
    command = [python, Path(__file__).with_name("dlio_epochs.py"), f"workload={workload.name}", "hydra.run.dir=."]
    with open(output / "errors.txt", "w") as errors:
        process = subprocess.Popen(
            command + [f"++workload.{setting}" for setting in settings],
            cwd=output,
            env=variables(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )

    def epoch() -> Rates:
        print(file=process.stdin, flush=True)
        for line in process.stdout:
            if line.startswith("EPOCH "):
                steps, seconds, cpu_seconds = json.loads(line.removeprefix("EPOCH "))
                return Rates(steps * workload.batch_size / seconds, steps * workload.batch_size / cpu_seconds)
        raise RuntimeError(f"DLIO ended before its epoch did. See {errors.name}")

    epoch()
    return epoch


def command(workload: Workload, folder: Path, decode: bool) -> Callable[[], Rates]:
    """The second of two epochs. With decoding on we verify checksums too, as DLIO's libraries do."""
    overrides = [f"workload={workload.name}", f"data={folder}", "workload.workflow.checkpoint=false"]
    overrides += ["workload.train.computation_time=0", "workload.train.epochs=2"]
    if decode:
        overrides += ["workload.reader.decode=true", "workload.reader.checksum=true", *workload.decoding]

    def epoch() -> Rates:
        last = ours.run_command(overrides)["per_epoch"][-1]
        return Rates(last["samples_per_second"], last["samples"] / last["cpu_seconds"])

    return epoch


def compare(folder: Path, rounds: int) -> Iterator[tuple[str, list[float]]]:
    """Named figures, each with a value for each round."""
    python = environment(folder.parent / "dlio_environment")
    for workload in WORKLOADS:
        data = dataset(workload, folder)
        contenders = {
            "DLIO": partial(dlio, python, workload, data, rounds),
            "decoding on": partial(command, workload, data, True),
            "decoding off": partial(command, workload, data, False),
        }
        figures = interleave(contenders, rounds, data / "train")
        for name, rates in figures.items():
            title = f"{workload.name}, {name}"
            yield f"{title}, samples/CPU-second", [each.per_cpu_second for each in rates]
            # One process of DLIO may leave a core idle that more ranks would use, so it is credited with both.
            most = [CORES * each.per_cpu_second if name == "DLIO" else each.per_second for each in rates]
            yield f"{title}, accelerators fed", [rate / workload.samples_needed for rate in most]
            if name != "DLIO":
                pairs = zip(rates, figures["DLIO"], strict=True)
                yield f"{title} / DLIO, by CPU time", [a.per_cpu_second / b.per_cpu_second for a, b in pairs]
