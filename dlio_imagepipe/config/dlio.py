"""All that we know of DLIO's keys: other spellings of ours, keys that we translate, and keys that we do not honour."""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from ..core.errors import ConfigError
from . import columns, dlio_storage
from .keys import CHECKPOINT, DATASET, DEFAULTS, EVALUATION, FORMAT, LOADER, MODEL, READER, TRAIN, WORKFLOW, Values
from .schema import Count, ElementType, Range
from .times import TIMES
from .values import shown

SPELLINGS: Mapping[str, str] = {
    "workload.model": MODEL + "name",
    "workload.output.folder": "output",
    MODEL + "model_size": MODEL + "model_size_bytes",
    CHECKPOINT + "model_size": MODEL + "model_size_bytes",
    CHECKPOINT + "model_size_bytes": MODEL + "model_size_bytes",
    **{CHECKPOINT + name: MODEL + name for name in ("model_datatype", "optimizer_datatype")},
    CHECKPOINT + "output_folder": CHECKPOINT + "checkpoint_folder",
    DATASET + "record_length": DATASET + "record_length_bytes",
    DATASET + "record_length_stdev": DATASET + "record_length_bytes_stdev",
    DATASET + "record_length_resize": DATASET + "record_length_bytes_resize",
    DATASET + "hdf5.num_dset_per_record": DATASET + "num_dset_per_record",
    DATASET + "parquet.row_group_size": DATASET + "chunk_samples",
    DATASET + "batch_size": READER + "batch_size",
    DATASET + "batch_size_eval": READER + "batch_size_eval",
    CHECKPOINT + "num_checkpoints": CHECKPOINT + "num_checkpoints_write",
    **{f"workload.output.metric.exclude_{x}_steps": f"workload.metric.exclude_{x}_steps" for x in ("start", "end")},
    **{time: time + ".mean" for time in TIMES},
    **{time + "_stdev": time + ".stdev" for time in TIMES},
}

# Keys that `translate_merged` and `translate_setting` turn into ours.
TRANSLATED: Mapping[str, Any] = {
    "workload.framework": Literal["tensorflow", "pytorch"],
    dlio_storage.ROOT: str,
    dlio_storage.PATH_STYLE: bool,
    DATASET + "enable_chunking": bool,
    DATASET + "chunk_size": int,
    DATASET + "hdf5.chunk_dims": tuple[Count, ...],
    READER + "odirect": bool,
    READER + "file_access": Literal["multi", "shared", "collective", "mpio", "posix"],
    READER + "transformed_record_dims": tuple[Count, ...],
    READER + "transformed_record_element_type": ElementType,
    CHECKPOINT + "num_layers": Annotated[int, Range(0, 10_000)],
    CHECKPOINT + "layer_parameters": tuple[int, ...],
    CHECKPOINT + "optimization_groups": tuple[int, ...],
}

# For these, DLIO's null and -1 mean the default.
_MODEL_KEYS = (
    *(MODEL + name for name in ("type", "transformer.", "parallelism.", "model_datatype", "optimizer_datatype")),
    *(MODEL + name for name in ("layer_parameters", "optimization_groups")),
    *(CHECKPOINT + name for name in ("mode", "time_between_checkpoints")),
)
_FILE_ACCESS, _SHARED_FILES = READER + "file_access", ("shared", "collective")
_OLD_MODEL_KEYS = ("num_layers", "layer_parameters", "optimization_groups")
# DLIO 2.0's checkpoint.type says which ranks save. In these ZeRO stages the same ranks do.
_ZERO_STAGES = {"rank_zero": 0, "all_ranks": 3}
_SHUFFLES = {"seed": True, "random": True}
# By key: DLIO's value in lower case, and ours.
_OUR_VALUES: Mapping[str, Mapping[str, Any]] = {
    DATASET + "compression": {"null": "none"},
    DATASET + "num_dset_per_record": {"null": 1},
    LOADER: {"native_dali": "dali"},
    READER + "file_shuffle": _SHUFFLES,
    READER + "sample_shuffle": _SHUFFLES,
    READER + "shuffle_size": {"0": None},
    READER + "transfer_size": {"null": DEFAULTS[READER + "transfer_size"]},
    READER + "read_threads": {"0": 1},
    READER + "computation_threads": {"0": 1},
    READER + "prefetch_size": {"0": None},  # DLIO runs its default depth then, not the least
    TRAIN + "total_training_steps": {"-1": None},
    CHECKPOINT + "steps_between_checkpoints": {"-1": None},
    CHECKPOINT + "num_checkpoints_write": {"-1": DEFAULTS[CHECKPOINT + "num_checkpoints_write"]},
    CHECKPOINT + "num_checkpoints_read": {"-1": 0},
    **{key: dict.fromkeys(("null", "-1"), DEFAULTS[key]) for key in DEFAULTS if key.startswith(_MODEL_KEYS)},
    MODEL + "num_layers": {"-1": None, "0": None},
    CHECKPOINT + "num_layers": {"-1": 0},
}


class Unhonoured(NamedTuple):
    """A key that is ignored with a warning, or refused where it `matters` for the result."""

    reason: str
    matters: Literal["never", "always", "checkpointing"] = "never"
    harmless: tuple[Any, ...] = ()  # values that ask for what we do anyway


def _each(prefix: str, names: str, rule: Unhonoured) -> dict[str, Unhonoured]:
    return {prefix + name: rule for name in names.split()}


_OLD_SHARDS = "DLIO 2.0 shards a model otherwise than its later versions and we do; describe it under workload.model"
_PROFILING = Unhonoured("no outside profiler is started; trace=true writes a trace", harmless=(False,))
_PLUGIN = Unhonoured("DLIO's classes cannot run here; a plug-in is chosen with format= or loader=", "always")
_BY_GROUP = Unhonoured("the generator makes one row group at a time, from its own random bytes", harmless=(False,))
_LISTED = Unhonoured("the files are found before the first epoch, outside the timing", harmless=(False,))
_BY_LOADER = Unhonoured("each loader decides this for itself")
_IGNORED_THERE = "DLIO ignores it too"

UNHONOURED: Mapping[str, Unhonoured] = {
    WORKFLOW + "profiling": _PROFILING,
    WORKFLOW + "debug": Unhonoured("there is no debug log", harmless=(False,)),
    **_each("workload.profiling.", "profiler iostat_devices", _PROFILING),
    "workload.output.log_file": Unhonoured("the log is always dlio.log", harmless=("dlio.log",)),
    WORKFLOW + "do_eval": Unhonoured(f"{_IGNORED_THERE}; {WORKFLOW}evaluation turns evaluation on", harmless=(False,)),
    DATASET + "eval_num_samples_per_file": Unhonoured(f"{_IGNORED_THERE}; every file has num_samples_per_file"),
    TRAIN + "total_eval_steps": Unhonoured(f"{_IGNORED_THERE}; an evaluation reads every sample"),
    EVALUATION + "steps_between_evals": Unhonoured(f"{_IGNORED_THERE}; evaluation runs between epochs"),
    CHECKPOINT + "recovery_after_steps": Unhonoured("DLIO has replaced it with num_checkpoints_read", harmless=(-1,)),
    dlio_storage.TYPE: Unhonoured("only file systems and S3 are read", "always", dlio_storage.TYPES),
    dlio_storage.OPTIONS: Unhonoured("only storage_type=s3 has options"),
    "workload.storage.storage_library": Unhonoured("the loader chooses the S3 client"),
    "workload.storage.post_generation_settle_seconds": Unhonoured("there is no pause after generation", harmless=(0,)),
    DATASET + "keep_files": Unhonoured("a dataset is never deleted", harmless=(True,)),
    **_each(DATASET, "skip_listing listing_validation_interval", _LISTED),
    DATASET + "generation_buffer_size": Unhonoured("the generator sizes its own buffers"),
    DATASET + "data_gen_method": Unhonoured("the generator has its own source of random bytes"),
    DATASET + "record_element_bytes": Unhonoured("record_element_type gives an element's size"),
    **_each(DATASET + "parquet.", "generation_batch_size use_s3dlio_gen", _BY_GROUP),
    DATASET + "parquet.read_mode": Unhonoured("files are read by row group", harmless=("row_group", "default")),
    DATASET + "parquet.partition_by": Unhonoured("generated files are not partitioned", "always"),
    DATASET + "hdf5.max_shape": Unhonoured("generated arrays never grow"),
    READER + "dont_use_mmap": Unhonoured(
        "files are read, never mapped, so that bytes can be counted", harmless=(True,)
    ),
    **_each(READER, "multiprocessing_context pin_memory persistent_workers data_loader_sampler", _BY_LOADER),
    **_each(READER, "reader_classname data_loader_classname", _PLUGIN),
    **_each(CHECKPOINT, "tensor_parallelism pipeline_parallelism", Unhonoured(_OLD_SHARDS, "checkpointing", (1,))),
    CHECKPOINT + "type": Unhonoured(_OLD_SHARDS, "checkpointing", ("all_ranks",)),
    CHECKPOINT + "checkpoint_mechanism_classname": Unhonoured(
        f"{CHECKPOINT}writer chooses the writer", "checkpointing"
    ),
    CHECKPOINT + "ksm": Unhonoured("the raw writer needs no memory for the tensors"),
    CHECKPOINT + "fsync": Unhonoured("checkpoints are always synced", "checkpointing", (True,)),
    CHECKPOINT + "randomize_tensor": Unhonoured("checkpoints are always incompressible", "checkpointing", (True,)),
    CHECKPOINT + "rank_sync": Unhonoured("a checkpoint's time is always the slowest rank's", harmless=(True,)),
}


def our_key(key: str) -> str:
    key = key.replace("workload.data_reader.", READER, 1)
    return SPELLINGS.get(key, key)


def translate_setting(key: str, value: Any) -> tuple[Any, str | None]:
    """Our value for one of DLIO's, and a warning where the two differ in meaning."""
    typed = shown(value).lower()
    if typed not in _OUR_VALUES.get(key, {}):
        return value, None
    ours = _OUR_VALUES[key][typed]
    if typed == "random":
        return ours, f"{key}=random shuffles by workload.train.seed, so that the run can be repeated."
    return ours, f"{key}=0 runs as 1, the least that there can be." if (typed, ours) == ("0", 1) else None


def cache_for_odirect(values: Values, stated_together: Collection[str]) -> Values:
    """The `cache` that `odirect` stands for. `stated_together` are the keys of its file or command line."""
    cache, odirect = READER + "cache", values[READER + "odirect"]
    if odirect == (values[cache] == "direct"):
        return {}
    if cache in stated_together:
        raise ConfigError(f"{READER}odirect={shown(odirect)} and {cache}={values[cache]} disagree. Give only one.")
    return {cache: "direct" if odirect else "keep"}


def translate_merged(values: Values, stated: Collection[str]) -> Values:
    """Our settings for DLIO's keys that only mean something together. The user gave the keys in `stated`."""
    ours = _chunking(values) | dlio_storage.folder_settings(values) | columns.size_settings(values)
    if values[DATASET + "compression"] == "zip" and values[FORMAT] != "csv":
        ours[DATASET + "compression"] = "gzip"  # DLIO's name for a deflated NPZ file
    if "workload.framework" in values and LOADER not in stated:
        ours[LOADER] = values["workload.framework"]
    if values.get(_FILE_ACCESS) in _SHARED_FILES and READER + "access" not in stated:
        ours[READER + "access"] = "random"  # which gives each rank a part of every file
    if dims := values.get(READER + "transformed_record_dims"):
        element = np.dtype(values.get(READER + "transformed_record_element_type", "uint8"))
        ours[DATASET + "record_length_bytes_resize"] = math.prod(dims) * element.itemsize
    return ours


def model_of_old_keys(values: Values) -> tuple[Values, list[str]]:
    """DLIO 2.0 describes the model under `checkpoint`. Rank 0, or each rank, saves all of it."""
    layers, tensors, groups = (values.get(CHECKPOINT + name) for name in _OLD_MODEL_KEYS)
    layers = 1 if layers is None and tensors else layers
    if not values[WORKFLOW + "checkpoint"] or not (layers or groups):
        return {}, []
    if values[MODEL + "num_layers"] or values[MODEL + "optimization_groups"]:
        raise ConfigError(f"{MODEL[:-1]} and DLIO 2.0's keys under {CHECKPOINT[:-1]} both describe a model. Give one.")
    ours: Values = {MODEL + "optimization_groups": groups or ()}
    warnings = []
    if layers and tensors:
        ours |= {MODEL + "num_layers": layers, MODEL + "layer_parameters": tensors}
        warnings.append("A rank's layers are saved in one file. DLIO 2.0 writes the same bytes in a file for each.")
    elif layers:
        warnings.append(f"{CHECKPOINT}num_layers={layers} is ignored: without layer_parameters, a layer is empty.")
    if (saver := str(values.get(CHECKPOINT + "type") or "rank_zero").lower()) in _ZERO_STAGES and any(ours.values()):
        ours |= {MODEL + "type": "listed", MODEL + "parallelism.zero_stage": _ZERO_STAGES[saver]}
        ours[CHECKPOINT + "type"] = None
    return ours, warnings


def _chunking(values: Values) -> Values:
    """DLIO gives an HDF5 chunk by its shape, or by its number of elements."""
    samples, shape = DATASET + "chunk_samples", DATASET + "chunk_shape"
    axes = len(values[DATASET + "record_dims"]) or 2
    if dims := values.get(DATASET + "hdf5.chunk_dims"):
        parts = values[DATASET + "num_dset_per_record"]
        if parts > 1 and values[DATASET + "record_dims"][:1] == (parts,) and len(dims) == axes:
            dims = (dims[0], 1, *dims[1:])  # each dataset is one slice, so DLIO leaves that axis out
        return {samples: dims[0], shape: dims[1:]} if len(dims) > axes else {samples: 1, shape: dims}
    if not values.get(DATASET + "enable_chunking"):
        return {}
    side = math.ceil(values.get(DATASET + "chunk_size", 0) ** (1 / axes) - 1e-9)
    return {samples: 1, shape: (side,) * axes if side else None}


def loader_for_odirect(values: Values, given: Collection[str]) -> tuple[Values, list[str]]:
    """DLIO does O_DIRECT under its PyTorch loader, and we do it in the engine."""
    if values.get(READER + "odirect") and values[LOADER] in ("pytorch", "tensorflow") and LOADER not in given:
        return {LOADER: "native"}, [f"odirect runs on the loader native, since {values[LOADER]} cannot use O_DIRECT."]
    return {}, []


def only_generates(values: Values, stated: Collection[str], given: Collection[str]) -> bool:
    """Whether this is DLIO's `generate_data=True train=False`, which leaves the workload's other phases out too."""
    if values[WORKFLOW + "train"] or not values[WORKFLOW + "generate_data"]:
        return False
    if values[WORKFLOW + "checkpoint"] and (
        WORKFLOW + "checkpoint" in given or CHECKPOINT + "num_checkpoints_write" in stated
    ):
        return False
    others = values[WORKFLOW + "checkpoint"] or values[WORKFLOW + "evaluation"]
    return WORKFLOW + "generate_data" in stated or not others


def review_unhonoured(values: Values) -> list[str]:
    """Warn of each key that is ignored, and refuse those that would change the result."""
    warnings = []
    if (access := values.get(_FILE_ACCESS)) in ("collective", "mpio"):
        warnings.append(f"{_FILE_ACCESS}={access} makes no MPI-IO calls, here or in DLIO: each rank reads alone.")
    if access in _SHARED_FILES and values[READER + "access"] != "random":
        warnings.append(f"{_FILE_ACCESS}={access} is ignored: {READER}access is set, and not to random.")
    refused: dict[str, list[str]] = {}  # settings by reason
    checkpointing = values[WORKFLOW + "checkpoint"] and values["task"] != "generate"
    for key, rule in UNHONOURED.items():
        value = None if key == dlio_storage.OPTIONS and dlio_storage.is_s3(values) else values.get(key)
        if _is_unset(value) or (value.lower() if isinstance(value, str) else value) in rule.harmless:
            continue
        setting = key if isinstance(value, dict) else f"{key}={shown(value)}"
        if rule.matters == "always" or (rule.matters == "checkpointing" and checkpointing):
            refused.setdefault(rule.reason, []).append(setting)
        else:
            warnings.append(f"{setting} is ignored: {rule.reason}.")
    if refused:
        listed = "; ".join(f"{', '.join(settings)} ({reason})" for reason, settings in refused.items())
        raise ConfigError(
            f"Not supported, and the result would differ from DLIO's: {listed}. Remove each, or set it to null."
        )
    return warnings


def _is_unset(value: Any) -> bool:
    return all(map(_is_unset, value.values())) if isinstance(value, dict) else value is None
