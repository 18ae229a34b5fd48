import os
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dlio_imagepipe.config import Config, parse_command, to_yaml
from dlio_imagepipe.config.dlio import TRANSLATED, UNHONOURED
from dlio_imagepipe.config.keys import TYPES
from dlio_imagepipe.core.errors import ConfigError

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("prefix", ["", "+", "++"])
def test_a_known_key_needs_no_plus_and_a_mistyped_one_is_never_added(parse, error_of, prefix):
    config = parse(f"{prefix}workload=resnet50 {prefix}workload.train.duration=5 {prefix}strict=True")
    assert (config.workload.train.duration, config.strict) == (5, True)
    assert "Did you mean workload.train.epochs?" in error_of(f"workload=resnet50 {prefix}workload.train.epocs=1")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("workload=resnet5", "Did you mean resnet50?"),
        ("worklaod=resnet50", "Did you mean workload?"),
        ("batch_size=3", "Did you mean workload.reader.batch_size?"),
        ("workload.train.batch_size=3", "Did you mean workload.reader.batch_size?"),
        ("loader=natve", "Did you mean native?"),
        ("format=jpg", "Did you mean jpeg?"),
        ("accelerator=h10", "Did you mean h100?"),
        ("task=inspct", "Did you mean inspect?"),
        ("workload.reader.cache=evcit", "Did you mean evict?"),
        ("workload.reader.dtype=flaot32", "Did you mean float32?"),
        ("workload.reader.transforms=[{name:RandomFlp}]", "RandomFlip"),
        ("workload.reader.transforms=[{name:Resize,size:0}]", "workload.reader.transforms"),
        ("workload.reader.batch_size=0", "at least 1"),
        ("workload.reader.batch_size=1.5", "whole number"),
        ("workload.reader.batch_size=true", "must be a whole number"),
        ("workload.reader.batch_size=null", "must be a whole number"),
        ("workload.reader.transfer_size=4MiB", "without a unit"),
        ("workload.train.computation_time=nan", "must be a number"),
        ("workload.train.computation_time=-1", "at least 0"),
        ("workload.metric.au=90", "from 0 to 1"),
        ("workload.reader=3", "is a section"),
        ("workload.dataset.record_dims=[1,", "cannot be parsed"),
        ("workload.dataset.record_dims=" + "[" * 500, "brackets"),
        ("workload.dataset.record_dims=512,512", "a list is written [1,2]"),
        ("strict=maybe", "true or false"),
        ("loader=native,python", "Add -m"),
        ("data=", "has no value"),
        ("resnet50", "key=value"),
        ("--multirn", "Did you mean --multirun?"),
        ("--config-dir", "expected one argument"),
        ("--config-dir=", "needs a folder"),
        ("storage=tape", "Choose from posix"),
        ("hydra/sweeper=optuna", "Add -m"),
        ("--cfg all -p absent", "has no absent"),
        ("--config-dir=/no/such/folder", "not a folder"),
        ("hydra/launcher=joblib", "must be installed"),
        ("format=png workload.dataset.format=npy", "disagree"),
        ("loader=native workload.reader.data_loader=python", "disagree"),
        ("output=a ++workload.output.folder=b", "disagree"),
        ("workload.reader.odirect=true workload.reader.cache=keep", "disagree"),
        ("accelerator=none workload.train.computation_time=1", "disagree"),
        ("data=a workload.dataset.data_folder=b", "two datasets"),
        ("data=a task=generate", "never written to"),
        ("accelerator=b200", "Choose from v100, a100, h100, none"),
        ("size=full", "data_folder"),
        ("-m output=a repeats=1,2", "one value"),
        ("-m workload.train.seed=range(0,1000000000)", "10,000 points"),
        ("-m workload.train.seed=shuffle(1,2)", "fixed order"),
        ("-m workload.train.seed=range(3,3)", "no values"),
    ],
)
def test_a_mistake_is_one_line_with_the_fix(error_of, override, expected):
    assert expected in error_of(f"workload=resnet50 {override}")


def test_values_as_people_type_them(parse):
    workload = parse(
        "workload=ResNet50 format=PNG workload.dataset.format=png workload.dataset.num_files_train=1e6 "
        "workload.reader.layout=nchw workload.reader.checksum=True workload.dataset.sample_axis=None "
        "workload.train.computation_time={mean:0.5,stdev:1e-2} workload.train.epochs=3 workload.train.epochs=4 "
        "~workload.reader.transforms"
    ).workload
    assert (workload.name, workload.dataset.format, workload.reader.layout) == ("resnet50", "png", "NCHW")
    assert repr(workload.dataset.num_files_train) == "1000000"
    assert (workload.reader.checksum, workload.dataset.sample_axis, workload.reader.transforms) == (True, None, ())
    assert (workload.train.computation_time.stdev, workload.train.epochs) == (0.01, 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    ["my data", "données", "a[1] (b)", "a,b", "2024_01", "1e6", "true", "${x}", "~old", "it's=#&", "???", "\udcff"],
)
def test_paths_and_text_are_taken_as_typed_and_recorded(parse, own, text):
    config = parse(
        "workload=resnet50",
        *(f"{key}={text}" for key in ("data", "output", "workload.dataset.key", "workload.reader.flush_command")),
        f"++workload.checkpoint.checkpoint_folder={text}",
    )
    workload = config.workload
    assert {config.data, config.output, workload.dataset.key, workload.reader.flush_command} == {text}
    assert workload.checkpoint.checkpoint_folder == text
    assert yaml.safe_load(to_yaml(config))["data"] == text
    assert parse(own(to_yaml(config))).data == text


def test_an_empty_label_key_must_be_quoted(parse, error_of):
    assert parse("workload=resnet50 workload.dataset.label_key=''").workload.dataset.label_key == ""
    assert "has no value" in error_of("workload=resnet50 workload.dataset.label_key=")


def test_quotes_for_hydra_and_the_home_folder(parse):
    config = parse("workload=resnet50", "output='a b'", "workload.dataset.data_folder=~/sets")
    assert (config.output, config.workload.dataset.data_folder) == ("a b", os.path.expanduser("~/sets"))


def test_only_inspect_and_report_need_no_workload(parse, error_of, tmp_path):
    assert "workload=resnet50" in error_of("")
    assert "data=FOLDER" in error_of("task=inspect")
    assert "results=FOLDER" in error_of("task=report")
    assert parse("task=inspect data=x verify=true").verify
    assert parse("task=report results=[a,b] results=c").results == ("a", "b", "c")
    for name in ("x,y", "z"):
        (tmp_path / name).mkdir()
    assert parse("task=report", f"results={tmp_path}/x,y").results == (f"{tmp_path}/x,y",)
    assert parse("task=report", f"results={tmp_path}/*").results == (f"{tmp_path}/x,y", f"{tmp_path}/z")


def test_a_sweep_is_the_product_of_its_keys():
    words = ["workload=resnet50", "format=jpeg,npz", "-m", "++workload.reader.read_threads=range(1,3)", "repeats=3"]
    command = parse_command(words)
    assert command.multirun
    assert [tuple(point.swept.values()) for point in command.points] == [
        ("jpeg", "1"),
        ("jpeg", "2"),
        ("npz", "1"),
        ("npz", "2"),
    ]
    last = command.points[-1]
    assert list(last.swept) == ["format", "workload.reader.read_threads"]
    assert (last.config.workload.dataset.format, last.config.workload.reader.read_threads) == ("npz", 2)


@pytest.mark.parametrize("typed", ["2024_01,b c", "'2024_01','b c'", "choice('2024_01','b c')"])
def test_paths_can_be_swept(typed):
    points = parse_command(["-m", "workload=resnet50", f"data={typed}"]).points
    assert [point.config.data for point in points] == ["2024_01", "b c"]


def test_lists_can_be_swept():
    points = parse_command(["-m", "workload=detector", "workload.dataset.record_dims=[8,8],[16,4]"]).points
    assert [point.config.workload.dataset.record_dims for point in points] == [(8, 8), (16, 4)]


def test_a_sweep_refuses_an_impossible_point_but_fails_on_a_mistyped_one(error_of):
    refused, fine = parse_command(["workload=detector", "format=jpeg,npy", "--multirun"]).points
    assert refused.config is None and "pictures or bytes" in refused.refusal
    assert fine.refusal is None and fine.config.workload.dataset.format == "npy"
    assert "Did you mean npy?" in error_of("-m workload=detector format=hdf5,npyy")


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "workload=resnet50 accelerator=h100 workload.reader.batch_size=8 trace=true",
        "workload=unet3d_h100 size=quick workload.dataset.record_length_bytes=1e8",
        "workload=detector format=npz",
        "workload=resnet50_h100 data=x format=npy workload.dataset.num_samples_per_file=1",
    ],
)
def test_the_record_repeats_the_run(parse, own, line):
    config = parse(line)
    record = parse_command([*line.split(), "--cfg", "job"]).text
    assert record == to_yaml(config)
    again = parse(own(record, f"{config.workload.name}.yaml"))
    assert replace(again, changes=config.changes, warnings=config.warnings) == config


def test_the_printed_config_of_ones_own_accelerator_repeats_the_run(parse, own):
    text = "defaults: [resnet50]\naccelerators:\n  mine: {batch_size: 128, computation_time: 0.11}\naccelerator: mine\n"
    config = parse(own(text, "site.yaml"))
    again = parse(own(to_yaml(config), "saved.yaml"))
    assert (again.accelerator, again.workload.reader.batch_size) == ("mine", 128)
    assert again.workload.train == config.workload.train


def test_a_row_of_accelerators_replaces_the_presets_whole(parse, own):
    in_file = own("defaults: [resnet50]\naccelerators: {h100: {computation_time: 0.3}}\naccelerator: h100\n")
    typed = "workload=resnet50 workload.accelerators={h100:{computation_time:0.3}} accelerator=h100"
    for workload in (parse(in_file).workload, parse(typed).workload):
        assert workload.reader.batch_size == 64
        assert (workload.train.computation_time.mean, workload.evaluation.eval_time.mean) == (0.3, 0)


def test_parsing_writes_nothing(parse, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert parse("workload=resnet50 hydra.run.dir=logs").output == "logs"
    assert not os.listdir()


@pytest.mark.slow
def test_help_is_short_and_its_examples_parse():
    page = parse_command(["workload=typo", "--help"]).text
    assert len(page.splitlines()) < 50 and "retinanet_b200" in page and "tf_native" in page
    for example in page.partition("examples:\n")[2].splitlines():
        assert all(point.config for point in parse_command(example.partition("dlio-imagepipe")[2].split()).points)


def test_the_version_is_the_packages():
    project = tomllib.loads(DOCS.with_name("pyproject.toml").read_text())["project"]
    assert parse_command(["--version"]).text == f"dlio_imagepipe {project['version']}\n"


def test_every_key_is_documented():
    ours = (DOCS / "configuration.md").read_text() + (DOCS / "checkpoints.md").read_text()
    theirs = (DOCS / "dlio.md").read_text()
    names = [key.removesuffix(".mean").removesuffix(".stdev").rpartition(".")[2] for key in TYPES]
    assert [name for name in names if f"{name}`" not in ours] == []
    assert [key for key in (*TRANSLATED, *UNHONOURED) if f"{key.rpartition('.')[2]}`" not in theirs] == []


@given(
    st.sampled_from([*TYPES, *TRANSLATED, *UNHONOURED, "workload.accelerators", "workload.reader", "hydra.run.dir"]),
    st.lists(st.sampled_from([*"[]{}(),:'\"$-.1a\\ ", "null", "range", "name", "int", "inf"]), max_size=6).map("".join),
    st.sampled_from([[], ["-m"]]),
)
@pytest.mark.slow
def test_any_value_gives_runs_or_a_config_error(key, text, flags):
    try:
        points = parse_command(["workload=resnet50", f"{key}={text}", *flags]).points
    except ConfigError as error:
        assert str(error)
    else:
        assert all(point.refusal or yaml.safe_load(to_yaml(point.config)) for point in points)


@given(st.text(st.characters(max_codepoint=255)) | st.text("a '\n:é€😀\udcff"))
@pytest.mark.slow
def test_any_text_is_saved_as_it_is(text):
    assert yaml.safe_load(to_yaml(Config(tag=text)).encode())["tag"] == text


def test_checkpoints_never_go_into_the_users_dataset(error_of):
    assert "never written to" in error_of("workload=unet3d_h100 data=d workload.checkpoint.checkpoint_folder=d/c")


def test_classes_and_a_label_file(parse, own):
    config = parse("workload=resnet50 workload.dataset.classes=[dog,007,3]", "workload.dataset.label_file=~/a b.csv")
    dataset = config.workload.dataset
    assert (dataset.classes, dataset.label_file) == (("dog", "007", "3"), os.path.expanduser("~/a b.csv"))
    assert parse(own(to_yaml(config))).workload.dataset == dataset
