import re

import pytest

from dlio_imagepipe.config import parse_command
from dlio_imagepipe.config.schema import Seconds

OLD = """\
model: scans  # café
framework: pytorch
workflow:
  generate_data: False
  checkpoint: True
dataset:
  data_folder: 2024_01
  format: hdf5
  num_files_train: 1000000
  record_length: 4096
  record_length_stdev: 16
  enable_chunking: True
  chunk_size: 1000
data_reader:
  batch_size: 4
  file_shuffle: seed
  sample_shuffle: off
train:
  computation_time: 0.5
  computation_time_stdev: 0.1
  total_training_steps: -1
checkpoint:
  model_size: 2048
"""
NEW = """\
model: {name: scans, model_size_bytes: 2048}
workflow: {checkpoint: true}
dataset:
  data_folder: "2024_01"
  format: hdf5
  num_files_train: 1_000_000
  record_length_bytes: 4096
  record_length_bytes_stdev: 16
  hdf5: {chunk_dims: [1, 32, 32]}
reader: {data_loader: pytorch, batch_size: 4, file_shuffle: seed}
train:
  computation_time: {mean: 0.5, stdev: 0.1, type: normal}
evaluation:
"""


def test_a_file_gets_dlios_defaults(parse, own):
    config = parse(own(OLD))
    dataset, reader = config.workload.dataset, config.workload.reader
    assert (dataset.data_folder, dataset.chunk_shape, dataset.dlio_layout) == ("2024_01", (32, 32), True)
    assert (reader.data_loader, reader.decode, reader.read_threads) == ("pytorch", False, 1)
    assert (reader.file_shuffle, reader.sample_shuffle) == (True, False)
    assert config.workload.train.computation_time == Seconds(0.5, 0.1)
    assert (config.workload.model.model_size_bytes, config.changes, config.warnings) == (2048, {}, ())


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        NEW,
        OLD.replace("\n", "\r\n"),
        OLD.encode("utf-8-sig"),
        OLD.encode("utf-16"),
        OLD.replace("1000000", "1e6").replace("hdf5", "HDF5").replace("True", "yes").replace("4096", "'4096'"),
        "---\n" + OLD + "...\n",
    ],
    ids=["new names", "crlf", "bom", "utf-16", "spellings", "markers"],
)
def test_the_same_workload_saved_another_way_is_the_same_run(parse, own, content):
    assert parse(own(content)) == parse(own(OLD))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["workload/unet3d_h100.yaml", "unet3d_h100.yaml", "unet3d_h100.yml"])
@pytest.mark.parametrize("flag", ["--config-dir {}", "--config-dir={}", "-cd {}"])
def test_a_users_file_wins_over_a_preset_with_the_flag_anywhere(parse, own, tmp_path, name, flag):
    own(OLD, name)
    workload = parse(f"workload=unet3d_h100 {flag.format(tmp_path)} ++workload.dataset.record_length=99").workload
    assert (workload.model.name, workload.dataset.record_length_bytes, workload.train.epochs) == ("scans", 99, 1)


def test_a_file_can_build_on_the_preset_that_it_hides(parse, own):
    workload = parse(own("defaults: [resnet50]\naccelerator: h100\ntrain: {epochs: 7}", "resnet50.yaml")).workload
    assert (workload.reader.decode, workload.reader.batch_size, workload.train.epochs) == (True, 400, 7)


@pytest.mark.slow
def test_a_later_files_accelerator_wins_over_an_earlier_files_figures(parse, own):
    table = "accelerators: {mine: {batch_size: 128, computation_time: {mean: 0.11, stdev: 0.01}}}"
    site = own(f"defaults: [resnet50]\n{table}\naccelerator: h100\nreader: {{batch_size: 32}}", "site.yaml")
    assert parse(site).workload.reader.batch_size == 32
    for workload in (
        parse(site, "accelerator=mine").workload,
        parse(own("defaults: [site]\naccelerator: mine")).workload,
    ):
        assert (workload.reader.batch_size, workload.train.computation_time) == (128, Seconds(0.11, 0.01))


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("reader.data_loader=native_dali", ("dali", "keep")),
        ("framework=tensorflow", ("tensorflow", "keep")),
        ("reader.odirect=True", ("native", "direct")),
        ("reader.odirect=False", ("pytorch", "keep")),
    ],
)
@pytest.mark.slow
def test_dlios_loaders_choose_ours(parse, own, override, expected):
    reader = parse(own(OLD), f"++workload.{override}").workload.reader
    assert (reader.data_loader, reader.cache) == expected


@pytest.mark.slow
def test_an_unhonoured_key_is_an_error_only_where_it_matters(parse, error_of, own):
    line = own(OLD)
    assert parse(line, "++workload.reader.dont_use_mmap=True", "++workload.workflow.profiling=False").warnings == ()
    assert "pin_memory" in parse(line, "++workload.reader.pin_memory=False").warnings[0]
    assert "storage_type=s3" in error_of(line, "++workload.storage.storage_type=s3")
    stages = "++workload.checkpoint.pipeline_parallelism=4"
    assert "DLIO 2.0" in error_of(line, stages)
    assert "pipeline_parallelism" in parse(line, stages, "++workload.workflow.checkpoint=False").warnings[0]


def test_a_transformers_keys_can_be_unset_for_a_plain_size(parse, own):
    model = "num_layers: 32, model_datatype: bf16, transformer: {hidden_size: 64}, parallelism: {tensor: 8, data: -1}"
    line = own(f"model: {{{model}}}\nworkflow: {{train: false, checkpoint: true}}")
    assert parse(line).workload.model.has_layers
    unset = "num_layers:null,model_datatype:null,transformer:null,parallelism:{tensor:null}"
    config = parse(line, f"workload.model={{{unset},model_size_bytes:1e9}}")
    assert (config.workload.model.model_size_bytes, config.workload.model.has_layers) == (10**9, False)
    assert config.warnings == ()


def test_quoted_numbers_in_a_transform(parse, own):
    config = parse(own("reader: {transforms: [{name: RandomCrop, size: ['8', '9'], pad: 'true'}]}"))
    assert config.workload.reader.transforms == ({"name": "RandomCrop", "size": [8, 9], "pad": True},)


def test_a_format_that_we_lack_can_be_replaced(parse, error_of, own):
    line = own("dataset: {format: lmdb}")
    assert "format=lmdb" in error_of(line)
    assert parse(line, "format=npy").workload.dataset.format == "npy"


def test_dlios_way_to_generate_and_to_checkpoint_alone(parse):
    idle = "workload=unet3d_h100 ++workload.workflow.train=False"
    assert parse(idle, "++workload.workflow.generate_data=True").task == "generate"
    assert parse(idle, "++workload.checkpoint.num_checkpoints_write=2").task == "run"


def test_hydras_folder_and_references(parse, own, monkeypatch):
    monkeypatch.setenv("SCRATCH", "/fast")
    line = own("model: {name: a}\ndataset:\n  data_folder: ${oc.env:SCRATCH}/${workload.model.name}")
    folder = "++hydra.run.dir=log/${workload.model.name}/${now:%Y}"
    config = parse(line, "++workload.model.name=b", folder, "++hydra.job.chdir=true")
    assert config.workload.dataset.data_folder == "/fast/b"
    assert re.fullmatch(r"log/b/\d{4}", config.output) and "chdir" in config.warnings[0]
    assert parse(line, folder, "++workload.output.folder=out").output == "out"


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("reader: {bach_size: 4}", "Did you mean workload.reader.batch_size?"),
        ("reader:\n\tbatch_size: 4", "spaces, not tabs"),
        ("reader:\n  batch_size:\xa04\n  decode: true", "Line 2 has a no-break space"),
        ("reader:\n  batch_size: 4\n  batch_size: 8", "line 3"),
        ("dataset: {record_length: 1, record_length_bytes: 2}", "disagree"),
        ("train:\n  computation_time: 0,5", "without a unit or a comma"),
        ("model: café".encode("latin-1"), "UTF-8"),
        ("model: ${oc.env:NO_SUCH_VARIABLE}", "NO_SUCH_VARIABLE"),
        ("model: ${unclosed", "cannot be resolved"),
        ("model: ${workload.model}", "cannot be resolved"),
        ("model: " + "${a}" * 21, "limit is 20"),
        ("model: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("defaults: [mine]", "twice"),
        ("- a", "key: value"),
        ("", "empty"),
        ("a: &a [*a]", "limit"),
        ("a: " + "[" * 5000, "limit"),
        (ALIASES, "limit"),
        ("#" * 300_000, "256 KiB"),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.slow
def test_a_bad_file_is_named_with_its_fault(error_of, own, content, expected):
    message = error_of(own(content))
    assert "mine.yaml" in message and expected in message


def test_help_lists_a_users_workloads(own):
    assert "mine, resnet50" in parse_command([*own(OLD).split(), "-h"]).text


def test_hydras_flags_for_dlios_own_root_file(parse, own, error_of):
    line = own("reader: {batch_size: 4}").replace("--config-dir", "--config-path")
    assert parse(line, "--config-name", "config") == parse(line, "--config-name=config.yaml") == parse(line)
    assert "no config absent" in error_of(line, "--config-name=absent")


def test_a_prefetch_size_of_zero_is_the_default_depth(parse, own):
    config = parse(own("reader: {prefetch_size: 0}\ndataset: {data_gen_method: numpy}"))
    assert config.workload.reader.prefetch_size is None
    assert len(config.warnings) == 1 and "data_gen_method" in config.warnings[0]
