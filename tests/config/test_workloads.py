from importlib.util import find_spec
from pathlib import Path

import pytest

from dlio_imagepipe.config.composer import Composer
from dlio_imagepipe.loaders import LOADER_NAMES
from dlio_imagepipe.readers import FORMATS

RESNET = ("tfrecord", 1024, 1251, 114660.07, 0, 150528)
UNET = (1, 146600628, 68341808, 2097152)
COSMOFLOW = ("tfrecord", 524288, 1, 2828486, 71311, 0)
FLUX = ("parquet", 4296, 288, 2164832, 0, 4096)
DLRM = ("parquet", 1024, 4718592, 761, 0, 160)
PUBLISHED = {
    "resnet50_v100": (*RESNET, 64, 0.195, 8, 5, 0.9, False, False),
    "resnet50_a100": (*RESNET, 400, 0.435, 8, 5, 0.9, False, False),
    "resnet50_h100": (*RESNET, 400, 0.224, 8, 5, 0.9, False, False),
    "unet3d_a100": ("npz", 168, *UNET, 7, 0.636, 4, 5, 0.9, True, True),
    "unet3d_h100": ("npz", 168, *UNET, 7, 0.323, 4, 5, 0.9, True, True),
    "unet3d_b200": ("npz", 7200, *UNET, 7, 0.162, 4, 5, 0.9, True, False),
    "cosmoflow_a100": (*COSMOFLOW, 1, 0.00551, 4, 5, 0.7, True, False),
    "cosmoflow_h100": (*COSMOFLOW, 1, 0.0035, 4, 5, 0.7, True, False),
    "flux_b200": (*FLUX, 48, 1.35, 8, 1, 0.9, True, False),
    "flux_mi355": (*FLUX, 72, 2.025, 8, 1, 0.9, True, False),
    "dlrm_b200": (*DLRM, 16384, 0.000375, 4, 1, 0.7, True, False),
    "dlrm_mi355": (*DLRM, 16384, 0.0005625, 4, 1, 0.7, True, False),
    "retinanet_b200": ("jpeg", 1170301, 1, 322957, 0, 0, 24, 0.04755, 8, 8, 0.85, True, False),
    "retinanet_mi355": ("jpeg", 1170301, 1, 322957, 0, 0, 32, 0.0634, 8, 8, 0.85, True, False),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_dlios_presets_have_their_published_figures(parse, name):
    config = parse(f"workload={name}")
    dataset, reader, train = config.workload.dataset, config.workload.reader, config.workload.train
    assert PUBLISHED[name] == (
        *(dataset.format, dataset.num_files_train, dataset.num_samples_per_file, dataset.record_length_bytes),
        *(dataset.record_length_bytes_stdev, dataset.record_length_bytes_resize, reader.batch_size),
        *(train.computation_time.mean, reader.read_threads, train.epochs, config.workload.metric.au),
        *(reader.file_shuffle, config.workload.workflow.checkpoint),
    )
    assert reader.sample_shuffle == (reader.file_shuffle and dataset.format != "parquet")
    assert (reader.decode, dataset.dlio_layout, config.workload.workflow.generate_data) == (False, True, False)
    assert (config.accelerator, config.size, config.changes, config.warnings) == (name.split("_")[1], None, {}, ())


@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.slow
def test_quick_fits_a_laptop_and_says_what_it_changed(parse, name):
    config = parse(f"workload={name} size=quick")
    dataset = config.workload.dataset
    assert config.workload.workflow.generate_data and dataset.num_files_train is None
    assert 32 * config.workload.reader.batch_size * dataset.record_length_bytes <= 2e9
    assert not config.workload.workflow.checkpoint or config.workload.model.model_size_bytes <= 64 << 20
    assert config.changes["workload.dataset.num_files_train"] == (PUBLISHED[name][1], None)
    assert ("workload.dataset.record_length_bytes" in config.changes) == name.startswith(("unet3d", "flux"))


def test_what_is_typed_wins_over_size(parse):
    typed = "workload.dataset.num_files_train=14 workload.dataset.record_length_bytes=1e8"
    dataset = parse(f"workload=unet3d_h100 {typed} size=quick").workload.dataset
    assert (dataset.num_files_train, dataset.record_length_bytes) == (14, 1e8)
    full = "workload=unet3d_h100 size=full workload.dataset.data_folder=x"
    assert (parse(full).workload.reader.cache, parse(full).workload.workflow.generate_data) == ("evict", True)
    assert parse(full, "workload.reader.cache=keep").workload.reader.cache == "keep"


@pytest.mark.parametrize(
    ("accelerator", "batch", "step"), [("v100", 64, 0.195), ("a100", 400, 0.435), ("h100", 400, 0.224), ("none", 64, 0)]
)
def test_an_accelerator_sets_batch_and_step(parse, accelerator, batch, step):
    config = parse(f"workload=resnet50 accelerator={accelerator}")
    assert (config.workload.reader.batch_size, config.workload.train.computation_time.mean) == (batch, step)
    assert config.workload.reader.decode and not config.warnings
    inception = parse(f"workload=inception3 accelerator={accelerator}").workload
    assert inception.train.computation_time.mean == pytest.approx(step * 5.71 / 4.09, abs=0.0005)


@pytest.mark.parametrize(
    ("overrides", "warned"),
    [
        ("", True),
        ("accelerator=h100", True),
        ("accelerator=none", False),
        ("workload.train.computation_time=.1", False),
    ],
)
def test_a_changed_batch_with_the_same_step_is_flagged(parse, overrides, warned):
    config = parse(f"workload=resnet50 workload.reader.batch_size=32 {overrides}")
    assert config.changes["workload.reader.batch_size"] == (64, 32)
    assert any("step time" in warning for warning in config.warnings) == warned


def test_existing_data_speaks_for_itself(parse):
    config = parse("workload=unet3d_h100 data=x")
    dataset = config.workload.dataset
    assert (dataset.format, dataset.num_samples_per_file, dataset.num_files_train, config.changes) == (*[None] * 3, {})
    assert parse("workload=unet3d_h100 data=x format=npz").workload.dataset.num_samples_per_file is None
    assert parse("workload=detector data=x format=png").workload.dataset.format == "png"
    config = parse(
        "workload=resnet50 data=x workload.dataset.num_samples_per_file=1 workload.dataset.num_files_train=9"
    )
    assert config.workload.dataset.num_samples_per_file == 1 and not config.workload.workflow.generate_data
    assert "all of data is used" in config.warnings[0]


def test_another_format_drops_what_it_cannot_take(parse, error_of):
    npy, npz = (parse(f"workload=detector format={name}").workload.dataset for name in ("npy", "npz"))
    assert (npy.compression, npy.byte_shuffle, npy.chunk_samples, npy.num_samples_per_file) == ("none", False, None, 32)
    assert (npz.compression, npz.byte_shuffle) == ("gzip", False)
    assert "cannot take" in error_of("workload=detector format=npy workload.dataset.compression=gzip")
    assert "uint32" in error_of("workload=detector format=png")
    assert parse("workload=resnet50_h100 format=jpeg").workload.dataset.num_files_train == 1024 * 1251


def test_only_records_hold_several_photos(parse, error_of):
    several = "workload=resnet50 workload.dataset.num_samples_per_file=8"
    assert parse(several, "format=tfrecord").workload.dataset.num_samples_per_file == 8
    assert "photos differ" in error_of(several, "format=hdf5")
    assert "one picture" in error_of(several)


def test_evaluation_gets_files_where_the_size_is_ours_to_choose(parse, error_of):
    assert parse("workload=resnet50 workload.workflow.evaluation=true").workload.dataset.num_files_eval == 8 * 64
    assert "num_files_eval" in error_of("workload=unet3d_h100 task=generate workload.workflow.evaluation=true")


@pytest.mark.parametrize(("group", "names"), [("format", FORMATS), ("loader", LOADER_NAMES)])
def test_each_format_and_loader_has_its_file_and_is_no_plugin(parse, group, names):
    composer = Composer()
    assert set(composer.options(group)) == set(names)
    for name in names:
        module, _, class_name = composer.group_file(group, name)["_target_"].rpartition(".")
        assert class_name in Path(find_spec(module).origin).read_text()  # importing the frameworks takes seconds
        workload = parse(f"workload=resnet50 {group}={name}").workload
        assert (workload.dataset.reader, workload.reader.loader) == (None, None)
