"""first_release/config.yaml is the file that a run of the first release saved in its results."""

from pathlib import Path

import pytest
import yaml
from launch import run_command

from dlio_imagepipe.config import Config, to_yaml
from dlio_imagepipe.config.settings import flatten

FOLDER = Path(__file__).parent / "first_release"
SAVED = yaml.safe_load((FOLDER / "config.yaml").read_text())
COMMAND = (
    "workload=resnet50_h100 size=quick format=npz workload.reader.batch_size=2 workload.train.computation_time=0.001 "
    "workload.train.epochs=1 workload.dataset.record_length=1024 workload.dataset.data_folder=2024_01 "
    "++workload.reader.sample_shuffle=random output=first"
)


def differing(text):
    """Keys that came later must have their defaults."""
    before = dict(flatten(yaml.safe_load(to_yaml(Config())))) | dict(flatten(SAVED))
    now = dict(flatten(yaml.safe_load(text)))
    return {key for key in before | now if repr(before.get(key)) != repr(now.get(key))}


def test_its_command_gives_the_same_file(parse):
    assert differing(to_yaml(parse(COMMAND))) == set()


def test_it_serves_as_a_workload(parse):
    config = parse("workload=config --config-dir", FOLDER)
    assert differing(to_yaml(config)) == {"workload.name", "output", "warnings"}


@pytest.mark.slow
def test_it_repeats_its_run(tmp_path):
    done = run_command("--config-path", FOLDER, "output=again", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert differing((tmp_path / "again" / "config.yaml").read_text()) == {"output", "warnings"}
    assert list((tmp_path / "2024_01").rglob("*.npz"))
