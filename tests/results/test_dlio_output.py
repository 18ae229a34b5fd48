"""What sites' scripts and MLPerf Storage's tool read. The labels and keys here are DLIO's, and must not change."""

import json
import re
import socket
import statistics
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest
import yaml
from launch import run_command

from dlio_imagepipe.config import parse_command
from dlio_imagepipe.results import dlio
from dlio_imagepipe.results.summary import ShortSummary

RULE = "[METRIC] " + "=" * 58
HOST_KEYS = {"hostname", "host_memory_GB", "host_cpu_count", "host_processor_name", "host_cpuinfo", "host_meminfo"}
HOST_KEYS |= {"potential_caching"}
SUMMARY_KEYS = HOST_KEYS | {"start", "end", "metric", "epochs", "num_accelerators", "num_hosts", "num_files_train"}
SUMMARY_KEYS |= {"num_files_eval", "num_samples_per_file", "data_size_per_host_GB"}
TRAINING = """
model: {name: unet3d, type: cnn, model_size: 3145728}
workflow: {generate_data: True, train: True, evaluation: True, checkpoint: True}
dataset: {format: npz, num_files_train: 16, num_files_eval: 4, record_length_bytes: 4096}
reader: {batch_size: 2}
train: {epochs: 2, computation_time: 0.005}
evaluation: {eval_time: 0.002}
checkpoint: {steps_between_checkpoints: 3, num_checkpoints_read: 1}
"""
CHECKPOINTING = """
model: {name: llama_8b, num_layers: 2, parallelism: {zero_stage: 3}, transformer: {hidden_size: 64, vocab_size: 99}}
workflow: {generate_data: False, train: False, checkpoint: True}
checkpoint: {fsync: True, num_checkpoints_write: 2, num_checkpoints_read: 1}
"""


def tools_arguments(folder, workload, *settings):
    """As MLPerf Storage's tool gives them, with the results folder that it has made."""
    (folder / "configs/workload").mkdir(parents=True)
    (folder / "configs/workload/site_h100.yaml").write_text(workload)
    (folder / "out").mkdir()
    hydra = [f"++hydra.run.dir={folder / 'out'}", "++hydra.output_subdir=dlio_config"]
    return ["workload=site_h100", *hydra, *(f"++workload.{each}" for each in settings), "--config-dir=configs"]


def run_as_the_tool(folder, workload, *settings):
    done = run_command(*tools_arguments(folder, workload, *settings), ranks=2, cwd=folder)
    assert (done.returncode, done.stderr) == (0, "")
    assert metric_lines(done.stdout) == metric_lines((folder / "out/dlio.log").read_text())
    return metric_lines(done.stdout), {path.stem: json.loads(path.read_text()) for path in folder.glob("out/*.json")}


def metric_lines(text):
    return [line for line in text.splitlines() if line.startswith("[METRIC]")]


def line(label, values, decimals=4):
    return f"[METRIC] {label}: {statistics.mean(values):.{decimals}f} ({statistics.pstdev(values):.{decimals}f})"


def checkpoint_lines(summary):
    return [
        line(f"Checkpoint {name} {label}", [figure(each["seconds"]) for each in summary["checkpoint"][entries]])
        for name, entries in (("save", "per_write"), ("load", "per_read"))
        for label, figure in (
            ("duration (seconds)", float),
            ("I/O Throughput (GB/second)", lambda seconds: summary["checkpoint"]["bytes"] / 1024**3 / seconds),
        )
    ]


@pytest.mark.slow
def test_training_with_evaluation_and_checkpoints(tmp_path):
    lines, files = run_as_the_tool(tmp_path, TRAINING, "dataset.data_folder=data", "metric.au=0.0001")
    summary = files["summary"]
    train, evaluation = summary["per_epoch"], summary["per_eval"]
    assert lines == [
        RULE,
        "[METRIC] Number of Simulated Accelerators: 2 ",
        line("Training Accelerator Utilization [AU] (%)", [each["au_percent"] for each in train]),
        line("Training Throughput (samples/second)", [16 / each["seconds"] for each in train]),
        line("Training I/O Throughput (MB/second)", [each["bytes_read"] / 1024**2 / each["seconds"] for each in train]),
        "[METRIC] train_au_meet_expectation: success",
        *checkpoint_lines(summary),
        line("Eval Accelerator Utilization [AU] (%)", [each["au_percent"] for each in evaluation]),
        line("Eval Throughput (samples/second)", [4 / each["seconds"] for each in evaluation], 6),
        line("Eval Throughput (MB/second)", [each["read_bytes_per_second"] / 1024**2 for each in evaluation], 6),
        "[METRIC] eval_au_meet_expectation: success",
        RULE,
    ]
    stored = sum(path.stat().st_size for path in (tmp_path / "data/train").iterdir())
    assert set(summary) >= SUMMARY_KEYS
    assert (summary["data_size_per_host_GB"], summary["potential_caching"]) == (stored / 1024**3, [1])
    for facts in (summary, files["0_output"], files["1_output"]):
        assert facts["hostname"] == socket.gethostname()
        assert re.search(f"MemTotal: +{facts['host_meminfo']['MemTotal']}\n", Path("/proc/meminfo").read_text())
        assert facts["host_cpuinfo"] and "processor" not in facts["host_cpuinfo"]
    assert set(files["1_output"]) == HOST_KEYS | {"1", "2"}
    assert set(files["1_output"]["2"]) == {"load", "proc", "compute", "au", "throughput", "host_meminfo"}

    usual = {"start", "end", "duration", "block1", "eval"}
    first, second = files["1_per_epoch_stats"].values()
    assert (set(first) - usual, set(second) - usual) == ({"save_ckpt1"}, {"save_ckpt1", "load_ckpt1"})
    assert second["start"] < second["save_ckpt1"]["start"] < second["end"] < second["load_ckpt1"]["start"]
    assert [set(epoch) - usual for epoch in files["per_epoch_stats"].values()] == [{"ckpt1"}] * 2


@pytest.mark.slow
def test_checkpoints_alone(tmp_path):
    lines, files = run_as_the_tool(tmp_path, CHECKPOINTING, "checkpoint.checkpoint_folder=saved")
    summary, epoch = files["summary"], files["1_per_epoch_stats"]["1"]
    assert lines == [RULE, "[METRIC] Number of Simulated Accelerators: 2 ", *checkpoint_lines(summary), RULE]
    assert set(summary) >= SUMMARY_KEYS and set(files["1_output"]) == HOST_KEYS | {"1"}
    assert (summary["num_accelerators"], summary["num_hosts"], len(summary["host_memory_GB"])) == (2, 1, 1)
    assert re.findall(r" (\w+ \d/\d) ", (tmp_path / "out/dlio.log").read_text()) == [
        "Write 1/2",
        "Write 2/2",
        "Read 1/1",
    ]
    assert list(epoch) == ["start", "end", "save_ckpt1", "save_ckpt2", "load_ckpt1"]
    second = epoch["save_ckpt2"]
    start, end = (datetime.fromisoformat(second[key]) for key in ("start", "end"))
    assert second["duration"] == summary["checkpoint"]["per_write"][1]["seconds"]
    assert (end - start).total_seconds() == pytest.approx(second["duration"], abs=2e-6)
    assert second["throughput"] * second["duration"] == pytest.approx(summary["metric"]["checkpoint_size_GB"])

    saved = {path.name: yaml.safe_load(path.read_text()) for path in (tmp_path / "out/dlio_config").iterdir()}
    assert set(saved) == {"config.yaml", "hydra.yaml", "overrides.yaml"}
    assert saved["overrides.yaml"] == ["workload=site_h100", "++workload.checkpoint.checkpoint_folder=saved"]
    workload = saved["config.yaml"]["workload"]
    assert (workload["model"]["name"], workload["workflow"]["generate_data"]) == ("llama_8b", False)


@pytest.mark.slow
def test_a_link_named_dlio_benchmark_generates_into_the_tools_empty_folders(tmp_path):
    (tmp_path / "dlio_benchmark").symlink_to(Path(sys.executable).with_name("dlio-imagepipe"))
    for split in ("train", "valid", "test"):
        (tmp_path / "data" / split).mkdir(parents=True)
    arguments = tools_arguments(tmp_path, TRAINING, "dataset.data_folder=data", "workflow.train=False")
    subprocess.run([tmp_path / "dlio_benchmark", *arguments], cwd=tmp_path, check=True)
    assert len(list((tmp_path / "data/train").iterdir())) == 16


def config_for(folder, *settings):
    *words, _ = tools_arguments(folder, TRAINING + "framework: pytorch", *settings)
    return parse_command([*words, f"--config-dir={folder / 'configs'}"]).points[0].config


def test_the_tools_settings_for_direct_io_and_listing_are_taken(tmp_path):
    storage = ("storage_type=direct_fs", "storage_options.uri_scheme=direct", "storage_root=/mnt")
    dataset = ("data_folder=unet3d", "skip_listing=True", "listing_validation_interval=10")
    config = config_for(tmp_path, *(f"storage.{one}" for one in storage), *(f"dataset.{one}" for one in dataset))
    reader = config.workload.reader
    assert (reader.cache, reader.data_loader, config.workload.checkpoint.direct) == ("direct", "native", True)
    assert config.workload.dataset.data_folder == "/mnt/unet3d"
    assert any("skip_listing" in warning for warning in config.warnings)


def test_the_tools_settings_for_an_object_store_are_taken(tmp_path):
    storage = ("storage_type=s3", "storage_root=bucket", "storage_options.uri_scheme=s3", "s3_force_path_style=true")
    config = config_for(tmp_path, *(f"storage.{one}" for one in storage), "dataset.data_folder=unet3d")
    assert (config.workload.dataset.data_folder, config.storage["path_style"]) == ("s3://bucket/unet3d", True)


def test_our_own_workloads_keep_the_lines_off_the_console(job):
    done = job.run(format="npy", dataset__content="noise", dataset__num_files_train=8, reader__decode=False)
    assert not metric_lines(done.stdout) and metric_lines((job.output / "dlio.log").read_text())


def test_an_unmeasured_figure_parses_as_a_number():
    summary = ShortSummary(start="", metric={"train_au_mean_percentage": None, "train_au_stdev_percentage": None})
    assert "[METRIC] Training Accelerator Utilization [AU] (%): nan (nan)\n" in dlio.metric_lines(summary)


def test_potential_caching_compares_a_hosts_share_with_its_memory():
    assert [dlio.may_cache(ShortSummary(start="", data_size_per_host_GB=64), each) for each in (63, 65)] == [0, 1]
