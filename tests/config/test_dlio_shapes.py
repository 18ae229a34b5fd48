"""Files with the keys, and the kinds of values, of those that DLIO and MLPerf Storage ship."""

import json

import pytest
from launch import run_command

from dlio_imagepipe.benchmark.from_config import file_count
from dlio_imagepipe.checkpoint.plan import bytes_of, plan_for

TOKENS = """
framework: pytorch
dataset: {data_folder: data/tokens/, format: mmap_indexed_binary, num_files_train: 1, num_samples_per_file: 300000000,
          record_length: 1024}
reader: {data_loader: pytorch, batch_size: 8, read_threads: 1, file_shuffle: seed, sample_shuffle: seed}
"""
TRANSFORMER = """
model:
  name: large
  type: transformer
  num_layers: 24
  transformer: {vocab_size: 50000, hidden_size: 4096, ffn_hidden_size: 12288, num_attention_heads: 32, num_kv_heads: 4}
"""
OLD_MODEL = """
model: listed
workflow: {generate_data: False, train: True, checkpoint: True}
train: {epochs: 200000, computation_time: 0.001}
checkpoint:
  steps_between_checkpoints: 500
  model_size: 20000
  optimization_groups: [700000000, 600000]
  num_layers: 30
  layer_parameters: [90000000, 10000000]
"""
RECOMMENDER = """
model: clicks
workflow: {generate_data: False, train: True, do_eval: True}
dataset: {data_folder: data/clicks, format: indexed_binary, num_files_train: 1, num_files_eval: 1, keep_files: True,
          num_samples_per_file: 5000000000, record_length: 512, eval_num_samples_per_file: 80000000}
reader: {batch_size: 64, batch_size_eval: 512, sample_shuffle: random}
train: {epochs: 1, computation_time: 0.001, total_training_steps: 20000, total_eval_steps: 1000}
evaluation: {eval_time: 0.002, steps_between_evals: 10000}
"""
SHAPES = {  # each with the epochs, checkpoint writes and checkpoint reads of a quick run
    "old model": (TOKENS + OLD_MODEL, (3, 30, 0)),
    "recommender": (RECOMMENDER, (1, 0, 0)),
    "training with checkpoints": (
        f"{TOKENS}{TRANSFORMER}  parallelism: {{tensor: 4, pipeline: 6, zero_stage: 1}}\n"
        "workflow: {generate_data: True, train: True, checkpoint: True}\n"
        "train: {epochs: 1, computation_time: 0.001, total_training_steps: 2}\n"
        "checkpoint: {steps_between_checkpoints: 1, model_datatype: bf16, optimizer_datatype: fp32}",
        (1, 2, 0),
    ),
    "counted checkpoints": (
        f"{TOKENS}{TRANSFORMER}workflow: {{generate_data: False, train: False, checkpoint: True}}\n"
        "checkpoint: {time_between_checkpoints: 7, num_checkpoints: 3, recovery_after_steps: 3}",
        (0, 3, 0),
    ),
    "one replica": (
        f"{TRANSFORMER}  parallelism: {{zero_stage: 3, data: 1}}\nworkflow: {{train: False, checkpoint: True}}\n"
        "checkpoint: {time_between_checkpoints: 7, num_checkpoints_write: 2, num_checkpoints_read: 2, fsync: True}",
        (0, 2, 2),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_a_file_runs_unchanged_at_size_quick_on_two_ranks(own, tmp_path, name):
    text, expected = SHAPES[name]
    done = run_command(*own(text).split(), "size=quick", "output=out", ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    found = summary | (summary["checkpoint"] or {})
    assert tuple(len(found.get(key, ())) for key in ("per_epoch", "per_write", "per_read")) == expected


def test_each_key_that_dlio_ignores_too_gets_a_warning(parse, own):
    ignored = {each.partition("=")[0].rpartition(".")[2] for each in parse(own(RECOMMENDER)).warnings if "too" in each}
    assert ignored == {"do_eval", "eval_num_samples_per_file", "total_eval_steps", "steps_between_evals"}


@pytest.mark.parametrize(("saver", "copies"), [("null", [1, 0]), ("rank_zero", [1, 0]), ("all_ranks", [1, 1])])
def test_an_old_model_is_saved_whole_by_rank_0_or_by_each_rank(parse, own, saver, copies):
    config = parse(own(TOKENS + OLD_MODEL), f"++workload.checkpoint.type={saver}")
    plan = plan_for(config.workload.model, config.workload.checkpoint, 2)
    whole = 20_000 + 3 * 700_600_000 + 30 * 100_000_000  # DLIO saves each group twice, and then all combined
    assert [bytes_of(plan.files(rank)) for rank in range(2)] == [whole * count for count in copies]
    assert "a file for each" in config.warnings[0]


def test_tiny_files_at_size_quick_stay_within_2_gb_of_disk_blocks(parse, own):
    tiny = "dataset: {format: npz, record_length: 300}\nreader: {batch_size: 5000}\ntrain: {computation_time: 0.004}"
    assert file_count(parse(own(tiny), "size=quick"), 2, 0) == 2 * 10**9 // 4096


def test_two_models_are_refused(error_of, own):
    assert "both describe a model" in error_of(own(OLD_MODEL), "workload.model.num_layers=2")


@pytest.mark.slow
def test_file_access_that_dlio_names_but_lacks_gets_a_warning(parse, own):
    line, key = own(TOKENS), "++workload.reader.file_access"
    assert parse(line, f"{key}=posix") == parse(line, f"{key}=multi") == parse(line)
    collective = parse(line, f"{key}=collective")
    assert collective.workload.reader.access == "random" and "no MPI-IO" in collective.warnings[0]


def test_what_is_typed_wins_over_a_files_shared_access(parse, own):
    line = own("reader: {file_access: shared}")
    assert parse(line).workload.reader.access == "random"
    assert parse(line, "++workload.reader.file_access=multi").workload.reader.access is None
    config = parse(line, "workload.reader.access=sequential")
    assert config.workload.reader.access == "sequential" and "shared is ignored" in config.warnings[0]
