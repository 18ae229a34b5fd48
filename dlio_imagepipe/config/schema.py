"""The settings of one run, with their types, ranges and defaults. A number without a range may be 0 or more."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from ..core.limits import MAX_AXES, MAX_EXTENT_BYTES


@dataclass(frozen=True)
class Range:
    """The limits of a number, both included."""

    least: float = 0
    most: float = 2**63 - 1


Count = Annotated[int, Range(1)]
Parallel = Annotated[int, Range(1, 4096)]  # threads or accelerators of one rank
Duration = Annotated[float, Range(0.001)]  # seconds
Parameter = Annotated[float, Range(0, 10**9)]  # of a distribution
ElementType = Literal[
    "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "float16", "float32", "float64"
]
TensorType = Literal["int8", "uint8", "fp16", "bf16", "fp32", "fp64"]


@dataclass(frozen=True)
class Seconds:
    """An emulated time: a fixed one, or the distribution that it is drawn from."""

    mean: float = 0.0  # this and `stdev` are derived, unless the distribution is normal
    stdev: float = 0.0
    type: Literal["normal", "uniform", "gamma", "exponential", "poisson"] = "normal"
    min: Parameter | None = None
    max: Parameter | None = None
    shape: Parameter | None = None
    scale: Parameter | None = None
    lam: Parameter | None = None


@dataclass(frozen=True)
class Workflow:
    """The phases that run."""

    generate_data: bool = True  # when the dataset is not there yet
    train: bool = True
    evaluation: bool = False
    checkpoint: bool = False


@dataclass(frozen=True)
class Transformer:
    """The sizes from which a layer's tensors follow."""

    vocab_size: Count = 32000
    hidden_size: Count = 2048
    ffn_hidden_size: Count = 8192
    num_attention_heads: Count = 32
    num_kv_heads: Count = 8


@dataclass(frozen=True)
class Parallelism:
    """How a model and its optimizer are divided among the ranks."""

    tensor: Count = 1
    pipeline: Count = 1
    data: Count | None = None  # None: as many replicas as the ranks make up
    zero_stage: Annotated[int, Range(0, 3)] = 0


@dataclass(frozen=True)
class Model:
    """What a checkpoint holds."""

    name: str = ""
    model_size_bytes: int = 0  # of a whole checkpoint, unless the keys below describe it
    type: str = "transformer"
    num_layers: Annotated[int, Range(1, 10_000)] | None = None
    model_datatype: TensorType = "fp16"
    optimizer_datatype: TensorType = "fp32"
    transformer: Transformer = Transformer()
    layer_parameters: tuple[int, ...] = ()  # the bytes of a layer's tensors, in place of the transformer's
    optimization_groups: tuple[int, ...] = ()  # the same for the optimizer
    parallelism: Parallelism = Parallelism()

    @property
    def has_layers(self) -> bool:
        return bool(self.num_layers or self.optimization_groups)


@dataclass(frozen=True)
class Parquet:
    """The columns that are generated, and which of them are read."""

    columns: tuple[dict[str, Any], ...] = ()  # each {"name": "mean", "dtype": "float32", "size": 8, "read": True}


@dataclass(frozen=True)
class Dataset:
    """Where the samples lie, and how a generated dataset looks."""

    format: str | None = None  # None: told from the files of `data`
    reader: dict[str, Any] | None = None  # a plug-in's `_target_` and arguments
    data_folder: str | None = None  # None: a folder under ./data, named after the recipe
    node_local: bool = False  # each host has a copy of its own at the same path
    content: Literal["photo", "counts", "noise"] = "noise"
    num_files_train: Count | None = None  # None: chosen by `size`
    num_files_eval: int = 0
    num_samples_per_file: Count | None = None  # None: unknown for `data`, 1 for generation
    num_subfolders_train: int = 0
    num_subfolders_eval: int = 0
    file_prefix: str = "img"
    record_length_bytes: Annotated[float, Range(1, MAX_EXTENT_BYTES)] = 65536
    record_length_bytes_stdev: Annotated[float, Range(0, MAX_EXTENT_BYTES)] = 0
    record_length_bytes_resize: Annotated[int, Range(0, MAX_EXTENT_BYTES)] = 0  # 0: not set
    record_dims: tuple[Count, ...] = ()
    record_element_type: ElementType = "uint8"
    compression: Literal[
        "none", "gzip", "lzf", "lz4", "zstd", "snappy", "blosc", "bitshuffle", "bitshuffle_lz4", "bitshuffle_zstd",
        "bz2", "xz", "zip",
    ] = "none"  # fmt: skip
    compression_level: Annotated[int, Range(0, 9)] = 4
    byte_shuffle: bool = False
    chunk_samples: Count | None = None
    chunk_shape: tuple[Count, ...] | None = None
    samples_per_data_file: Count | None = None  # each file is then a master, which links to data files of this many
    num_dset_per_record: Count = 1  # HDF5 datasets among which a sample's first axis is divided
    parquet: Parquet = Parquet()
    dlio_layout: bool = False
    key: str | None = None
    label_key: str | None = None
    label_file: str | None = None  # a table of file names and their labels
    classes: tuple[str, ...] | None = None  # the names of the classes, in the order of their labels
    sample_axis: Annotated[int, Range(-MAX_AXES, MAX_AXES - 1)] | Literal["auto"] | None = "auto"
    keep_depth: bool = False  # PNG images keep 16 bits, and grey ones stay grey


@dataclass(frozen=True)
class Reader:
    """How the loader turns files into batches."""

    data_loader: str = ""  # conf/base.yaml names the default
    loader: dict[str, Any] | None = None  # a plug-in's `_target_` and arguments
    batch_size: Count = 1
    batch_size_eval: Count = 1
    read_threads: Parallel | None = None
    computation_threads: Parallel | None = None
    prefetch_size: Annotated[int, Range(1, 65_536)] | None = None
    transfer_size: Annotated[int, Range(1, 1 << 30)] = 4 << 20
    access: Literal["random", "sequential"] | None = None  # None: sequential for files of many samples
    file_shuffle: bool = True
    sample_shuffle: bool = True
    shuffle_size: Count | None = None
    decode: bool = True
    checksum: bool = False
    cache: Literal["keep", "evict", "direct"] = "keep"
    read_type: Literal["on_demand", "memory"] = "on_demand"  # memory: each host first caches the whole dataset
    flush_command: str | None = None  # run untimed by rank 0 before each epoch
    layout: Literal["NHWC", "NCHW"] = "NHWC"
    dtype: ElementType | None = None
    on_error: Literal["stop", "skip"] = "stop"
    preprocess_time: Seconds = Seconds()
    transforms: tuple[dict[str, Any], ...] = ()  # each {"name": "RandomResizedCrop", "size": 224, ...}
    transforms_eval: tuple[dict[str, Any], ...] = ()
    timeout: Duration = 300.0  # after which the watchdog reports a read as hung


@dataclass(frozen=True)
class Train:
    """The training epochs and their steps."""

    epochs: Count = 1
    computation_time: Seconds = Seconds()
    seed: int = 123
    seed_change_epoch: bool = True
    total_training_steps: Count | None = None
    duration: Duration | None = None


@dataclass(frozen=True)
class Evaluation:
    """When evaluation runs, and how long its steps take."""

    eval_time: Seconds = Seconds()
    eval_after_epoch: int = 1
    epochs_between_evals: Count = 1


@dataclass(frozen=True)
class Checkpoint:
    """When and how checkpoints are written and read back."""

    checkpoint_folder: str = "checkpoints"
    checkpoint_after_epoch: int = 1
    epochs_between_checkpoints: Count = 1
    steps_between_checkpoints: Count | None = None
    num_checkpoints_write: int = 1  # without training
    num_checkpoints_read: int = 0
    time_between_checkpoints: float = 0  # seconds, without training
    recovery_rank_shift: bool = False
    keep_files: bool = False
    mode: Literal["default", "subset"] = "default"  # subset: the ranks stand for the first ones of a larger job
    shrink_to_bytes: Count | None = None  # a model's tensors shrink by one factor until a checkpoint is this small
    writer: Literal["raw", "torch_save", "torch_distributed"] = "raw"
    streams: Annotated[int, Range(1, 64)] = 1  # files that a rank writes at once
    direct: bool = False
    asynchronous: bool = False


@dataclass(frozen=True)
class Metric:
    """How accelerator utilisation is counted and judged."""

    au: Annotated[float, Range(0, 1)] = 0.9
    exclude_start_steps: int = 1  # of each pass, which utilisation leaves out
    exclude_end_steps: int = 0


@dataclass(frozen=True)
class Workload:
    """A training job, under DLIO's names."""

    name: str = ""
    workflow: Workflow = Workflow()
    model: Model = Model()
    dataset: Dataset = Dataset()
    reader: Reader = Reader()
    train: Train = Train()
    evaluation: Evaluation = Evaluation()
    checkpoint: Checkpoint = Checkpoint()
    metric: Metric = Metric()


@dataclass(frozen=True)
class PlannedJob:
    """The job that a dry run plans for. None: as the job that makes the dry run, or not known."""

    ranks: Annotated[int, Range(1, 1 << 17)] | None = None
    hosts: Count | None = None
    host_memory_GB: Annotated[float, Range(0.001)] | None = None  # of 2^30 bytes, as in summary.json
    storage_MB_per_second: Annotated[float, Range(0.001)] | None = None
    minutes: Annotated[float, Range(0.001)] | None = None  # the job's time limit


@dataclass(frozen=True)
class Config:
    """One run: its workload, and the command's top-level keys."""

    workload: Workload = Workload()
    task: Literal["run", "generate", "inspect", "diagnose", "scale", "report"] = "run"
    accelerator: str | None = None  # for the record: its figures are already in `workload`
    size: Literal["quick", "full"] | None = None  # None: as the workload states
    storage: dict[str, Any] | None = None  # a store's `_target_` and settings. None: told from each path
    data: str | None = None
    output: str | None = None  # None: a new folder under ./results
    results: tuple[str, ...] = ()  # task=report: the folders to compare
    verify: bool = False  # task=inspect: read everything
    strict: bool = False
    tag: str | None = None  # a free label
    baseline: str | None = None  # an earlier result to compare with
    tolerance_percent: float = 5
    latency_tolerance_percent: float | None = 100  # None: latency is not compared
    fail_on_regression: bool = False
    dry_run: bool = False
    plan: PlannedJob = PlannedJob()
    trace: bool = False
    repeats: Annotated[int, Range(1, 1000)] = 1
    resume: bool = False
    accelerators_per_rank: Parallel = 1
    max_accelerators_per_rank: Parallel = 64  # task=scale
    per_rank_files: bool | None = None  # None: up to 256 ranks
    feed: Literal["host", "cuda"] | None = None  # None: cuda where there is a GPU
    compute: Literal["emulated", "keras", "torch"] = "emulated"
    changes: dict[str, tuple[Any, Any]] = field(default_factory=dict)  # dotted key: (the preset's value, this one)
    warnings: tuple[str, ...] = ()
    hydra_files: dict[str, str] = field(default_factory=dict, compare=False, repr=False)  # .hydra/: texts by path
    credentials: tuple[str, ...] = field(default=(), compare=False, repr=False)  # DLIO's, for S3; never saved
