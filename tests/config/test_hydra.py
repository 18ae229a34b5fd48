"""What a user of Hydra expects of the command, and of a notebook."""

import os
import subprocess
import sys
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import pytest
import yaml
from hydra import compose, initialize_config_module
from hydra.core.hydra_config import HydraConfig
from hydra.errors import ConfigCompositionException

from dlio_imagepipe.config import parse_command, parse_composed, to_yaml

DLIO_ROOT = """\
defaults:
 - _self_
 - workload: scans
 - override hydra/help: own_help.yaml
 - override hydra/job_logging: disabled
 - override hydra/hydra_logging: disabled
hydra:
  run:
    dir: ./hydra_log/${workload.model.name}
"""


def answer(line):
    return parse_command(line.split()).text


def composed(line):
    with initialize_config_module("dlio_imagepipe.conf", version_base="1.3"):
        return compose("config", line.split())


@pytest.mark.slow
def test_cfg_shows_the_job_hydra_or_a_package():
    line = "workload=resnet50 accelerator=H100 workload.train.epochs=7 --cfg"
    assert answer(f"{line} job -p workload.reader.batch_size") == "400\n"
    assert yaml.safe_load(answer(f"{line} job --resolve --package workload.train"))["epochs"] == 7
    hydra = yaml.safe_load(answer(f"{line} hydra"))
    assert list(hydra) == ["hydra"] and hydra["hydra"]["runtime"]["choices"]["accelerator"] == "h100"
    assert "${" in yaml.safe_load(answer(f"{line} all"))["workload"]["reader"]["batch_size"]
    workload = yaml.safe_load(answer(f"{line} all --resolve"))["workload"]
    assert (workload["reader"]["batch_size"], workload["train"]["epochs"]) == (400, 7)


@pytest.mark.slow
def test_info_and_hydras_help():
    assert "family/photos" in answer("workload=resnet50 --info defaults")
    assert "pkg://dlio_imagepipe.conf" in answer("--info")
    assert "--shell-completion" in answer("--hydra-help")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("workl", "workload="),
        ("loader=py", "loader=python loader=pytorch"),
        ("task=", "task=generate\ntask=inspect"),
        ("+experiment=", "+experiment=cold"),
        ("workload=detector workload.reader.tim", "workload.reader.timeout="),
    ],
)
def test_shell_completion(monkeypatch, typed, offered):
    monkeypatch.setenv("COMP_LINE", f"dlio-imagepipe {typed}")
    assert offered in answer("-sc query=bash")
    assert "complete -o nospace" in answer("-sc install=bash")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("--config-dir own workload=m", "workload=mine"),
        ("--config-path $OWN +experiment=", "+experiment=cold +experiment=mine"),
        ("--config-dir=own workload=mine workload.reader.tim", "workload.reader.timeout="),
        ("--config-dir absent +experiment=", "+experiment=cold"),
        ("--config-dir ", ""),
        ("--config-name absent loader=", ""),
    ],
)
def test_completion_offers_the_users_own_files(monkeypatch, tmp_path, typed, offered):
    for group, text in (("workload", "defaults: [resnet50]"), ("experiment", "# @package _global_\nrepeats: 2")):
        (tmp_path / "own" / group).mkdir(parents=True)
        (tmp_path / "own" / group / "mine.yaml").write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OWN", "own")
    monkeypatch.setenv("COMP_LINE", f"dlio-imagepipe {typed}")
    assert answer("-sc query=bash").split() == offered.split()


@pytest.mark.slow
def test_bash_completes_a_group_with_the_installed_script():
    script = 'eval "$(dlio-imagepipe -sc install=bash)"; hydra_bash_completion; echo "${COMPREPLY[@]}"'
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    typed = {"COMP_LINE": "dlio-imagepipe workload=unet3d_", "COMP_CWORD": "1", "PATH": path}
    done = subprocess.run(["bash", "-c", script], env=os.environ | typed, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [f"workload=unet3d_{name}" for name in ("a100", "b200", "h100")]


@pytest.mark.slow
def test_experiments_are_changes_to_the_workload(parse, error_of, own, tmp_path):
    assert parse("workload=resnet50 +experiment=cold").changes == {"workload.reader.cache": ("keep", "evict")}
    assert parse("workload=resnet50 experiment=cold workload.reader.cache=direct").workload.reader.cache == "direct"
    assert "Did you mean cold?" in error_of("workload=resnet50 +experiment=cld")
    text = "defaults: [cold, override /workload: resnet50, override /accelerator: h100]\n"
    own(f"# @package _global_\n{text}repeats: 3\nworkload: {{train: {{epochs: 1e1}}}}", "experiment/mine.yaml")
    typed = "workload=resnet50 accelerator=h100 workload.reader.cache=evict repeats=3 workload.train.epochs=10"
    assert parse(f"+experiment=mine -cd {tmp_path}") == parse(typed)
    points = parse_command(f"-m workload=resnet50 +experiment=cold,mine -cd {tmp_path}".split()).points
    assert [point.swept for point in points] == [{"+experiment": "cold"}, {"+experiment": "mine"}]


@pytest.mark.slow
@pytest.mark.parametrize(
    "defaults",
    ["[workload: resnet50, loader: python]", "[config, override workload: resnet50, override loader: python, _self_]"],
)
def test_a_top_level_file_with_a_defaults_list(parse, own, tmp_path, defaults):
    own(f"defaults: {defaults}\ntrace: true\nworkload: {{dataset: {{data_folder: 2024_01}}}}", "site.yaml")
    typed = "workload=resnet50 loader=python trace=true workload.dataset.data_folder=2024_01"
    assert parse(f"-cd {tmp_path} --config-name site") == parse(typed)
    others = "workload=detector loader=native size=full"
    assert parse(f"-cd {tmp_path} -cn site.yaml {others}") == parse(f"{typed} {others}")


@pytest.mark.slow
def test_config_path_reads_dlios_top_level_file_and_config_dir_does_not(parse, own, tmp_path):
    line = own("model: {name: ct}\nframework: pytorch", "workload/scans.yaml")
    own(DLIO_ROOT, "config.yaml")
    (tmp_path / "hydra").mkdir()
    own("template: Our site's help", "hydra/help/own_help.yaml")
    assert parse(line).output is None
    assert parse(f"--config-path {tmp_path}") == replace(parse(line), output="./hydra_log/ct")
    assert parse(f"-cp {tmp_path} workload=resnet50 format=png output=o") == parse(
        "workload=resnet50 format=png output=o"
    )


def test_a_record_is_a_top_level_file_and_remembers_its_changes(parse, error_of, own, tmp_path):
    config = parse("workload=unet3d_h100 size=quick")
    line = own(to_yaml(config), "config.yaml")
    assert parse(f"-cp {tmp_path}") == config
    assert parse(line).changes == config.changes
    own(to_yaml(replace(config, changes={"size": 3})), "config.yaml")
    assert "changes must" in error_of(line)


def test_references_in_overrides(parse, error_of, monkeypatch):
    monkeypatch.setenv("FILES", "1e3")
    config = parse(
        "workload=resnet50 accelerator=h100 workload.reader.shuffle_size=${workload.reader.batch_size} "
        "workload.dataset.num_files_train=${oc.env:FILES} output=runs/${workload.model.name}-${accelerator} "
        "workload.reader.flush_command=${HOME}/flush workload.dataset.record_dims=[${workload.train.epochs},3]"
    )
    dataset, reader = config.workload.dataset, config.workload.reader
    assert (reader.shuffle_size, dataset.num_files_train, dataset.record_dims) == (400, 1000, (2, 3))
    assert (config.output, reader.flush_command) == ("runs/resnet50-h100", "${HOME}/flush")
    callers = HydraConfig.instance().cfg
    assert parse("workload=detector output=${hydra:runtime.choices.workload}").output == "detector"
    assert HydraConfig.instance().cfg is callers
    assert "cannot be resolved" in error_of("workload=resnet50 repeats=${absent}")
    assert "from 1 to" in error_of("workload=resnet50 repeats=${workload.dataset.num_files_eval}")


@pytest.mark.parametrize("name", ["it's", "v1.2", "base", "config", "a@b"])
def test_a_workload_file_may_have_any_name(parse, own, name):
    workload = parse(own("train: {epochs: 3}", f"{name}.yaml")).workload
    assert (workload.name, workload.train.epochs) == (name, 3)


def test_hydras_references_see_the_whole_command(parse, error_of):
    line = "workload=detector loader=Python repeats=2"
    assert parse(line, "output=${hydra:runtime.choices.loader}/${hydra.job.name}").output == "python/dlio_imagepipe"
    for folder in ("${hydra:job.override_dirname}", "${hydra.job.override_dirname}"):
        assert parse(line, f"hydra.run.dir={folder}").output == "loader=Python,repeats=2,workload=detector"
    config = parse(line, f"hydra.run.dir={folder}", "++workload.storage.storage_options.secret_access_key=dummy")
    assert "secret_access_key=HIDDEN," in config.output + "," and "dummy" not in str(config.hydra_files)
    assert yaml.safe_load(config.hydra_files[".hydra/hydra.yaml"])["hydra"]["job"]["override_dirname"] == config.output
    assert error_of(line, "hydra.run.dir=${absent}").startswith("hydra.run.dir")


def test_dlios_top_level_file_needs_no_help_file(parse, error_of, own, tmp_path):
    line = own("defaults: [resnet50]", "m.yaml")
    own("defaults: [{workload: unet3d_h100}, {override hydra/help: dlio_benchmark_help.yaml}]", "config.yaml")
    assert parse(f"-cp {tmp_path} workload=m") == parse(line)
    own("defaults: [{override hydra/help: absent}]", "config.yaml")
    assert "--config-dir" in error_of(f"-cp {tmp_path} workload=m")


def test_misplaced_hydra_settings_are_named(error_of, own, tmp_path):
    own("repeats: 2", "experiment/bare.yaml")
    assert "# @package _global_" in error_of(f"workload=detector +experiment=bare -cd {tmp_path}")
    assert "belongs in a file" in error_of('-m workload=detector +hydra.sweeper.params={repeats:"1,2"}')


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "key", "released"),
    [
        ("defaults: [_self_, unet3d_h100]\nreader: {batch_size: 3}", "reader.batch_size", 7),
        ("defaults: [_self_, unet3d_h100]\nsize: quick", "dataset.record_length_bytes", 146600628),
        ("defaults: [first]\naccelerator: none", "reader.batch_size", 400),
        ("defaults: [first]\nsize: quick", "reader.cache", "evict"),
        ("defaults: [first, resnet50_a100]", "evaluation.eval_time.mean", 0),
    ],
)
def test_a_workloads_defaults_apply_in_order(parse, own, text, key, released):
    own("defaults: [resnet50]\naccelerator: H100\nsize: full\ndataset: {data_folder: x}", "first.yaml")
    assert attrgetter(key)(parse(own(text)).workload) == released


def test_a_search_path_holds_only_for_its_own_command(parse, error_of, own, tmp_path):
    (tmp_path / "hydra").mkdir()
    own("template: Our site's help", "hydra/help/site.yaml")
    config = parse(f"workload=detector hydra.searchpath=[file://{tmp_path}] hydra/help=site")
    assert "Our site's help" in config.hydra_files[".hydra/hydra.yaml"]
    assert "no config hydra/help/site" in error_of("workload=detector hydra/help=site")


def test_a_file_may_hold_the_sweep(own, tmp_path):
    sweep = "hydra: {mode: MULTIRUN, sweeper: {params: {loader: 'native,python'}}}"
    own(f"# @package _global_\n{sweep}", "experiment/both.yaml")
    command = parse_command(f"workload=resnet50 +experiment=both -cd {tmp_path}".split())
    assert command.multirun and [point.swept["loader"] for point in command.points] == ["native", "python"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "workload=resnet50",
        "workload=resnet50 workload.accelerator=a100",
        "workload=resnet50 accelerator=h100 format=hdf5 loader=python +experiment=cold storage=posix",
        "workload=resnet50 workload.reader.batch_size=1 workload.train.computation_time=0.5",
        "workload=inception3 accelerator=none data=x workload.reader.shuffle_size=${workload.reader.batch_size}",
        "workload=unet3d_h100 size=full workload.dataset.data_folder=x workload.reader.cache=keep",
        "workload=unet3d_h100 size=quick workload.dataset.num_files_train=168",
        "workload=detector workload.dataset.record_dims=[8,8] workload.reader.transforms=[{name:RandomFlip}]",
    ],
)
def test_a_notebook_composes_the_same_run_as_the_command(parse, line):
    assert parse_composed(composed(line)).points[0].config == parse(line)


@pytest.mark.slow
def test_reading_a_command_does_not_load_the_slow_package_metadata():
    program = "import sys, dlio_imagepipe.config as c; c.parse_command(['workload=resnet50']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "hydra" in loaded and "importlib.metadata" not in loaded


def test_a_key_that_a_notebook_adds_is_not_ignored():
    with pytest.raises(ValueError, match="Did you mean repeats"):
        parse_composed(composed("workload=resnet50 +repeat=3"))


def test_an_experiment_may_choose_the_sweeper_that_the_command_sets_up(own, tmp_path):
    own("# @package _global_\ndefaults: [override /hydra/sweeper: optuna]", "experiment/tune.yaml")
    line = f"-m workload=resnet50 +experiment=tune hydra.sweeper.n_trials=3 loader=native,python -cd {tmp_path}"
    assert parse_command(line.split()).plugin_sweep.hydra["sweeper"]["n_trials"] == 3


def test_a_notebooks_config_is_typed_and_may_be_changed():
    with pytest.raises(ConfigCompositionException):
        composed("workload=resnet50 workload.train.epochs=many")
    config = composed("workload=resnet50 accelerator=a100")
    assert config.workload.reader.batch_size == 400
    config.workload.train.epochs = 5
    assert parse_composed(config).points[0].config.changes["workload.train.epochs"] == (2, 5)
