"""Does DLIO read the datasets that we generate, and do we write its results and checkpoints?

python perf/dlio_check.py [CASE...]    # such as hdf5-pytorch, or results
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dlio_peer
import yaml

ENVIRONMENT = Path(__file__).resolve().parents[1] / "build/dlio_environment"
BATCH_SIZE = 2
USUAL = {"data_folder": "data", "num_files_train": 8, "num_files_eval": 4, "num_samples_per_file": 1}
SEVERAL = {"num_samples_per_file": 4}
DATASETS = {
    "jpeg": {"format": "jpeg", "num_subfolders_train": 2, "num_subfolders_eval": 2},
    "png": {"format": "png", "num_files_eval": 0},
    "npy": {"format": "npy", **SEVERAL},
    "npz": {"format": "npz", "record_length_stdev": 512, "compression": "zip", **SEVERAL},
    "hdf5": {"format": "hdf5", "compression": "gzip", "enable_chunking": True, "chunk_size": 1024, **SEVERAL},
    "csv": {"format": "csv", **SEVERAL},
    "indexed_binary": {"format": "indexed_binary", **SEVERAL},
    "mmap_indexed_binary": {"format": "mmap_indexed_binary", **SEVERAL},
    "tfrecord": {"format": "tfrecord", **SEVERAL},
}
OURS = [sys.executable, "-m", "dlio_imagepipe"]
TWO_RANKS = [shutil.which("mpirun", path=Path(sys.executable).parent) or "mpirun", "-n", "2"]


def write_workload(folder: Path, dataset: dict, loader: str) -> None:
    """In DLIO 2.0's keys. Both programs get this file."""
    evaluation = dataset["num_files_eval"] > 0
    workload = {
        "model": "check",
        "framework": "tensorflow" if loader == "tensorflow" else "pytorch",
        "workflow": {"generate_data": False, "train": True, "evaluation": evaluation, "checkpoint": True},
        "dataset": dataset | {"record_length": 4096},
        "reader": {"data_loader": loader, "batch_size": BATCH_SIZE, "batch_size_eval": BATCH_SIZE, "read_threads": 1},
        "train": {"epochs": 2, "computation_time": 0.001},
        "evaluation": {"eval_time": 0.001},
        "checkpoint": {"checkpoint_folder": "checkpoints", "model_size": 4096},
    }
    (folder / "configs/workload").mkdir(parents=True)
    (folder / "configs/workload/check.yaml").write_text(yaml.safe_dump(workload))


def run(program: list, folder: Path, *settings: str) -> None:
    command = [*program, "--config-dir=configs", "workload=check", *settings]
    subprocess.run(command, cwd=folder, env=dlio_peer.variables(), check=True, capture_output=True, text=True)


def reads_our_dataset(dataset: dict, loader: str, dlio: list, folder: Path) -> Iterator[str]:
    """Yields the faults. DLIO hands on a constant in place of each sample, so only its steps can be checked."""
    write_workload(folder, dataset, loader)
    run(OURS, folder, "task=generate")
    # DLIO 2.0 takes a CSV file's first line for a header. Later versions write and expect none, as we do.
    samples = dataset["num_samples_per_file"] - (dataset["format"] == "csv")
    run(dlio, folder, "++hydra.run.dir=theirs", f"++workload.dataset.num_samples_per_file={samples}")
    steps = json.loads((folder / "theirs/0_output.json").read_text())["2"]["proc"]
    for phase, files in (("block1", dataset["num_files_train"]), ("eval", dataset["num_files_eval"])):
        if (taken := len(steps.get(phase, ()))) != (expected := files * samples // BATCH_SIZE):
            yield f"{phase} has {taken} steps, not {expected}"


def typed_keys(content: object, path: str) -> set[str]:
    if isinstance(content, dict):
        return {key for name, each in content.items() for key in typed_keys(each, f"{path}/{name}")}
    return {f"{path} ({type(content).__name__})"}


def parsed_by_scripts(results: Path) -> set[str]:
    """Each key with its type, and each [METRIC] line without its figures."""
    lines = re.findall(r"(?m)^\[METRIC\].*", (results / "dlio.log").read_text())
    found = {re.sub(r"\d+\.(\d+)|success|fail", lambda match: "#" * len(match[1] or "#"), line) for line in lines}
    return found.union(*(typed_keys(json.loads(path.read_text()), path.name) for path in results.glob("*.json")))


def our_results_have_all(dlio: list, folder: Path) -> Iterator[str]:
    write_workload(folder, USUAL | DATASETS["npy"], "pytorch")
    run(TWO_RANKS + OURS, folder, "++hydra.run.dir=ours", "++workload.workflow.generate_data=True", "loader=native")
    run(TWO_RANKS + dlio, folder, "++hydra.run.dir=theirs")
    theirs = parsed_by_scripts(folder / "theirs")
    if not any(each.startswith("[METRIC]") for each in theirs):
        yield "DLIO logged no [METRIC] line"
    yield from (f"we lack {each}" for each in sorted(theirs - parsed_by_scripts(folder / "ours")))


def checkpoints_are_as_large(savers: str, dlio: list, folder: Path) -> Iterator[str]:
    """DLIO 2.0 knows only listed sizes. Its files add a few KB of PyTorch's to the tensors."""
    write_workload(folder, USUAL | DATASETS["npy"], "pytorch")
    model = (
        "model_size=3000000",
        "num_layers=2",
        "layer_parameters=[500000,200000]",
        "optimization_groups=[900000,70000]",
    )
    settings = [f"++workload.checkpoint.{each}" for each in (*model, f"type={savers}")]
    settings.append("++workload.train.epochs=1")
    ours = ["loader=native", "workload.checkpoint.checkpoint_folder=ours", "workload.checkpoint.keep_files=true"]
    run(TWO_RANKS + OURS, folder, *settings, *ours, "workload.workflow.generate_data=true")
    run(TWO_RANKS + dlio, folder, *settings)
    sizes = [sum(path.stat().st_size for path in folder.glob(files)) for files in ("ours/*/*.ckpt", "checkpoints/*.pt")]
    if not 0.997 * sizes[1] < sizes[0] <= sizes[1]:
        yield f"we wrote {sizes[0]:,} bytes, and DLIO {sizes[1]:,}"


CASES = {"results": our_results_have_all}
CASES |= {f"checkpoints-{each}": partial(checkpoints_are_as_large, each) for each in ("rank_zero", "all_ranks")}
CASES |= {
    f"{name}-{loader}": partial(reads_our_dataset, USUAL | dataset, loader)
    for name, dataset in DATASETS.items()
    for loader in ("pytorch", "tensorflow")
    if (name, loader) != ("tfrecord", "pytorch")  # DLIO refuses that
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}. There are {', '.join(CASES)}")
    dlio, failed = [dlio_peer.environment(ENVIRONMENT).with_name("dlio_benchmark")], False
    for name in arguments.cases:
        with tempfile.TemporaryDirectory() as folder:
            try:
                faults = list(CASES[name](dlio, Path(folder)))
            except subprocess.CalledProcessError as error:
                faults = [str(error), *error.stderr.splitlines()[-12:]]
        print(f"{name}: {'FAILED' if faults else 'ok'}", *faults, sep="\n  ", flush=True)
        failed |= bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
