"""Settings that are each valid but cannot work together."""

import math
from pathlib import PurePath

import numpy as np

from ..core.errors import ConfigError
from ..core.limits import MAX_AXES, MAX_EXTENT_BYTES
from ..storage import is_url, real_path
from .keys import CHECKPOINT, DATASET, MODEL, READER, WORKFLOW
from .schema import Checkpoint, Config, Dataset, Model, PlannedJob, Transformer, Workload


def check_together(config: Config) -> None:
    folders = [("output", config.output or ""), ("baseline", config.baseline or "")]
    for key, folder in (*folders, *(("results", each) for each in config.results)):
        if is_url(folder):
            raise ConfigError(f"{key}={folder} is a URL, but results are kept on a mounted file system. Give a folder.")
    if config.dry_run and config.task in ("inspect", "report"):
        raise ConfigError(f"task={config.task} runs no workload, so it has no dry run. Leave out dry_run.")
    if config.plan != PlannedJob() and not config.dry_run:
        raise ConfigError("The keys under plan describe the job of a dry run. Add dry_run=true, or leave them out.")
    if config.task == "report":
        if not config.results and config.output is None:
            raise ConfigError("task=report needs the folders of earlier runs: results=FOLDER, once for each.")
        return
    workload = config.workload
    if config.task == "inspect" and not workload.name and config.data is None:
        raise ConfigError("task=inspect needs a dataset: data=FOLDER.")
    if config.task not in ("generate", "inspect"):
        _check_phases(workload)
    if config.data is None:
        if config.task != "run" or workload.workflow.train or workload.workflow.evaluation:
            _check_dataset(config)
        _check_shapes(workload.dataset)
    elif workload.workflow.checkpoint:
        _check_outside_data(workload.checkpoint.checkpoint_folder, config.data)


def _check_outside_data(checkpoint_folder: str, data: str) -> None:
    if PurePath(real_path(checkpoint_folder)).is_relative_to(real_path(data)):
        raise ConfigError(
            f"Checkpoints would go to {checkpoint_folder}, inside data={data}, which is never written to. "
            f"Give another {CHECKPOINT}checkpoint_folder."
        )


def _check_phases(workload: Workload) -> None:
    workflow, checkpoint = workload.workflow, workload.checkpoint
    if not (workflow.train or workflow.evaluation or workflow.checkpoint):
        raise ConfigError(f"There is nothing to do. Set {WORKFLOW}train, evaluation or checkpoint to true.")
    if workload.reader.read_type == "memory" and workload.reader.cache != "keep":
        raise ConfigError(
            f"{READER}read_type=memory reads from the page cache, which cache={workload.reader.cache} prevents. "
            f"Set {READER}cache=keep, or read_type=on_demand."
        )
    if not workflow.checkpoint:
        return
    _check_model(workload.model, checkpoint)
    if checkpoint.direct and checkpoint.writer != "raw":
        raise ConfigError(f"{CHECKPOINT}direct needs writer=raw: PyTorch's writes do not fall on whole pages.")
    if not workflow.train and not (checkpoint.num_checkpoints_write or checkpoint.num_checkpoints_read):
        raise ConfigError(f"There is nothing to do. Set {CHECKPOINT}num_checkpoints_write to 1 or more.")


def _check_model(model: Model, checkpoint: Checkpoint) -> None:
    parallelism = model.parallelism
    if not model.num_layers and (model.layer_parameters or model.transformer != Transformer()):
        raise ConfigError(f"The model's layers are described, but not counted. Set {MODEL}num_layers.")
    if not model.has_layers:
        if not model.model_size_bytes:
            raise ConfigError(f"Checkpoints need a size. Set {MODEL}model_size_bytes, or {MODEL}num_layers.")
        splits = parallelism.tensor * parallelism.pipeline > 1 or parallelism.data
        if splits or checkpoint.mode == "subset" or checkpoint.shrink_to_bytes:
            raise ConfigError(
                f"{MODEL}parallelism, {CHECKPOINT}mode=subset and shrink_to_bytes need {MODEL}num_layers. "
                "Without it, a checkpoint is model_size_bytes in equal shares."
            )
    elif parallelism.pipeline > (model.num_layers or 1):
        raise ConfigError(
            f"Each of the {parallelism.pipeline:,} pipeline stages needs a layer. Raise {MODEL}num_layers."
        )
    elif parallelism.pipeline > 1 and parallelism.zero_stage == 3:
        raise ConfigError(f"ZeRO 3 does not work with a pipeline. Set {MODEL}parallelism.pipeline=1, or zero_stage=1.")


def _check_dataset(config: Config) -> None:
    dataset, workflow = config.workload.dataset, config.workload.workflow
    if config.size == "full" and dataset.data_folder is None:
        raise ConfigError(
            "size=full writes at least 5 times the hosts' memory, so it needs a place on the storage under test: "
            f"{DATASET}data_folder=FOLDER."
        )
    if dataset.node_local and is_url(dataset.data_folder or ""):
        raise ConfigError(f"All hosts share {dataset.data_folder}, so none has a copy. Leave out {DATASET}node_local.")
    if dataset.format is None:
        raise ConfigError("The workload has no format. Give format=NAME, or an existing dataset with data=FOLDER.")
    if dataset.num_files_train is None and config.size is None:
        raise ConfigError(f"The dataset has no size. Give size=quick, size=full or {DATASET}num_files_train=N.")
    if workflow.evaluation and workflow.generate_data and not dataset.num_files_eval:
        raise ConfigError(f"Evaluation needs files. Set {DATASET}num_files_eval, or {WORKFLOW}evaluation=false.")


def _check_shapes(dataset: Dataset) -> None:
    dims = dataset.record_dims
    if len(dims) >= MAX_AXES or math.prod(dims) * np.dtype(dataset.record_element_type).itemsize > MAX_EXTENT_BYTES:
        raise ConfigError(
            f"{DATASET}record_dims is too large: a sample has under {MAX_AXES} axes and at most "
            f"{MAX_EXTENT_BYTES >> 30} GiB."
        )
    if dims and dataset.chunk_shape and len(dataset.chunk_shape) != len(dims):
        raise ConfigError(
            f"A chunk of {list(dataset.chunk_shape)} does not fit samples of {list(dims)}. "
            f"Give {DATASET}chunk_shape a length for each axis of a sample."
        )
