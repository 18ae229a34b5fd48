"""The Parquet keys of MLCommons' DLIO."""

import pytest

from dlio_imagepipe.config.columns import columns_of, share_read
from dlio_imagepipe.config.keys import to_yaml

WORKLOAD = """
dataset:
  format: parquet
  num_samples_per_file: 100
  compression: snappy
  parquet:
    row_group_size: 10
    read_mode: row_group
    columns:
      - {name: label}
      - {name: wide, dtype: int16, size: 8, read: false}
      - {name: note, dtype: string, size: 5}
"""


@pytest.fixture
def table(own):
    return own(WORKLOAD)


@pytest.mark.slow
def test_the_columns_decide_the_sizes_and_what_is_read(parse, table):
    config = parse(table)
    dataset = config.workload.dataset
    assert (dataset.record_length_bytes, dataset.record_length_bytes_resize, dataset.chunk_samples) == (25, 9, 10)
    assert (dataset.key, dataset.label_key, config.warnings, config.changes) == ("label,note", "", (), {})
    assert share_read(dataset) == 9 / 25
    assert share_read(parse("workload=dlrm_mi355").workload.dataset) == 160 / 761
    assert "is ignored" in parse(table, "workload.dataset.record_length_bytes=99").warnings[0]
    assert parse(table, "data=x").workload.dataset.key == "label,note"
    assert parse("workload=flux_b200 data=x").workload.dataset.key is None


def test_a_typed_choice_wins_over_the_flags(parse, table):
    config = parse(table, "++workload.storage.storage_options.columns=[wide,note]")
    assert (config.workload.dataset.key, config.warnings) == ("wide,note", ())
    assert parse(table, "workload.dataset.key=*").workload.dataset.key == "*"


@pytest.mark.parametrize(
    "columns", ["{size:2}", "{name:a},{name:a}", "{name:a,dtype:f4}", "{name:a,size:0}", "{name:a,raed:false}"]
)
@pytest.mark.slow
def test_a_bad_column_is_named(error_of, table, columns):
    assert "has the entry" in error_of(table, f"workload.dataset.parquet.columns=[{columns}]")


def test_what_cannot_work_is_refused(error_of, table):
    assert "nothing to read" in error_of(table, "workload.dataset.parquet.columns=[{name:a,read:false}]")
    assert "not partitioned" in error_of(table, "workload.dataset.parquet.partition_by=label")
    assert "format=parquet" in error_of("workload=resnet50 workload.dataset.parquet.columns=[{name:a}]")


def test_another_format_keeps_the_presets_sample_size(parse):
    dataset = parse("workload=flux_b200 format=hdf5").workload.dataset
    assert (dataset.record_length_bytes, dataset.parquet.columns, dataset.key) == (2_164_832, (), None)


def test_quick_scales_the_columns_and_its_saved_config_repeats_it(parse, own):
    config = parse("workload=flux_b200 size=quick")
    dataset = config.workload.dataset
    columns = columns_of(dataset.parquet.columns)
    assert sum(column.row_bytes for column in columns) == dataset.record_length_bytes < 700_000
    assert columns[0].size / columns[2].size == pytest.approx(524_328 / 8232, rel=0.01)
    assert parse(own(to_yaml(config))).workload.dataset == dataset
