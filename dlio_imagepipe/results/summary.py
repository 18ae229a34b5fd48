"""The record of a run. summary.json is this record serialised, and docs/metrics.md defines each field.

None is a figure that was not measured. A new field needs a default, so that earlier files still open.
"""

from typing import Any, NamedTuple

from msgspec import Struct, field

from ..storage.base import Witness

SCHEMA_VERSION = 1
MAX_SKIPPED_PERCENT = 5  # with more skipped, the figures no longer describe the dataset
_PHASES = ("compute", "wait", "barrier", "checkpoint", "other")


class Setup(Struct, kw_only=True):
    workload: str
    accelerator: str | None
    loader: str
    reads_storage: bool = True
    uses_engine: bool = False
    undetected_damage: tuple[str, ...] = ()
    route: str
    bytes_counted: str
    access: str
    decode: bool
    checksum: bool
    cache: str
    feed: str
    compute: str
    batch_size: int
    step_seconds: float
    preprocess_seconds: float = 0.0
    ranks: int
    accelerators_per_rank: int
    read_threads: int | None
    computation_threads: int | None
    read_setting: str | None = "read_threads"
    prefetch_size: int | None
    lookahead_samples: int = 0
    transfer_size: int | None
    cores: float
    au_threshold_percent: float
    exclude_start_steps: int = 1
    exclude_end_steps: int = 0
    shrunk_by: float | None = None
    real_sample_bytes: float | None = None
    changes: dict[str, tuple[Any, Any]]


class Dataset(Struct):
    path: str
    format: str
    files: int
    samples: int
    stored_bytes: int
    stored_bytes_estimated: bool
    stored_bytes_per_sample: float
    file_system: dict[str, str]  # the kind of storage chooses the keys, but there is always `type`
    freshly_generated: bool
    needed_bytes_per_sample: float | None = None  # without what else its files hold, where the index tells
    files_left_out: int = 0
    bytes_left_out: int = 0
    warnings: list[str] = field(default_factory=list)


class Requests(Struct):
    """To an object store, by all ranks."""

    count: int  # every attempt
    retries: int
    throttled: int
    backoff_seconds: float
    first_byte_p50_seconds: float | None = None
    first_byte_p99_seconds: float | None = None


class TimeBreakdown(Struct, kw_only=True):
    wait_seconds: float | None = None
    compute_seconds: float | None = None
    barrier_seconds: float | None = None
    checkpoint_seconds: float | None = None
    other_seconds: float | None = None
    running_wait_seconds: float | None = None
    running_compute_seconds: float | None = None
    running_barrier_seconds: float | None = None
    running_checkpoint_seconds: float | None = None
    running_other_seconds: float | None = None

    def breakdown(self, *, running: bool) -> dict[str, float]:
        """Seconds by name. `running` keeps to the steps that utilisation covers."""
        return {name: getattr(self, f"{'running_' * running}{name}_seconds") or 0.0 for name in _PHASES}


class Result(TimeBreakdown):
    samples_per_second: float | None = None
    au_percent: float | None = None
    au_meets_threshold: bool | None = None
    synthetic_samples_per_second: float | None = None
    percent_of_synthetic: float | None = None
    read_bytes_per_second: float | None = None
    needed_bytes_per_second: float | None = None
    decoded_bytes_per_second: float | None = None
    read_amplification: float | None = None
    opens_per_second: float | None = None
    reads_per_second: float | None = None
    requests: Requests | None = None
    cpu_seconds_per_sample: float | None = None
    time_to_first_batch_seconds: float | None = None
    startup_seconds: float | None = None
    peak_rss_bytes: int | None = None
    wait_p50_seconds: float | None = None
    wait_p99_seconds: float | None = None
    wait_max_seconds: float | None = None
    queue_depth: float | None = None
    skipped_percent: float | None = None
    cache: str | None = None
    bottleneck: str = "unknown"

    @property
    def skipped_much(self) -> bool:
        return (self.skipped_percent or 0) > MAX_SKIPPED_PERCENT

    @property
    def shows_running_time(self) -> bool:
        """Whether the time breakdown is shown for the steps that utilisation covers, so that the two agree."""
        return self.au_percent is not None and self.running_wait_seconds is not None


class Evicted(NamedTuple):
    percent: float | None = None  # of the dataset's pages, those that were out of memory afterwards
    opens: int = 0  # by the hosts that had to open every file


class Pass(TimeBreakdown):
    """An epoch or an evaluation."""

    epoch: int
    steps: int
    seconds: float
    samples: int
    samples_dropped: int
    samples_skipped: int
    samples_per_second: float
    au_percent: float | None
    bytes_read: int | None
    read_bytes_per_second: float | None
    storage_bytes_read: int | None
    decoded_bytes: int | None
    opens: int | None
    reads: int | None
    cache: str
    evicted_percent: float | None
    cpu_seconds: float
    peak_rss_bytes: int | None
    time_to_first_batch_seconds: float
    order_digest: str
    fetched_bytes_min: int = 0
    fetched_bytes_max: int | None = None
    eviction_opens: int = 0
    requests: Requests | None = None


class Rank(TimeBreakdown):
    rank: int
    host: int
    cpu_seconds: float
    bytes_read: int | None
    peak_rss_bytes: int | None


class HostWitness(Struct):
    """What the storage's `Witness` can prove on a host."""

    name: str = "none"
    proves: tuple[str, ...] = ()
    in_memory: bool = False
    counts_host: bool = False
    in_pages: bool = False
    evictable: bool = True
    own_cache: str = ""

    @classmethod
    def of(cls, witness: Witness) -> "HostWitness":
        values = {name: getattr(witness, name) for name in cls.__struct_fields__}
        values["proves"] = tuple(sorted(witness.proves))
        return cls(**values)


class Host(Struct):
    name: str
    kernel: str
    file_system: str
    ranks: int
    cores: float
    cpu_count: int | None
    memory_bytes: int
    witness: HostWitness = field(default_factory=HostWitness)
    allowed_cores: int = 0
    usable_memory_bytes: int = 0
    samples_per_second: float | None = None
    read_bytes_per_second: float | None = None
    cpu_percent: float | None = None
    cores_of_others: float | None = None
    throttled_seconds: float | None = None
    wait_seconds: float | None = None
    cache: str | None = None


class Conclusion(Struct):
    headline: str
    evidence: list[str] = field(default_factory=list)
    override: str | None = None


class Verdict(Conclusion):
    bottleneck: str = "unknown"
    too_short: bool = False  # no epoch outlasted the prefetch queue, so the figures prove nothing
    skipped_much: bool = False
    contended: bool = False  # other programs or a quota took the CPU that loading needed


class Rules(Struct):
    dataset_over_memory: float = 0.0
    fits_in_memory: bool = False
    meets_memory_rule: bool = False
    meets_step_rule: bool = False


class Histogram(Struct):
    count: int
    p50_seconds: float
    p99_seconds: float
    buckets: list[tuple[float, float, int]]


class Histograms(Struct):
    wait: Histogram | None = None
    open: Histogram | None = None
    read: Histogram | None = None
    first_byte: Histogram | None = None


class Span(Struct):
    epoch: int
    seconds: float
    samples_per_second: float
    au_percent: float | None


class Skipped(Struct, frozen=True):
    id: int
    reason: str


class GpuFigures(Struct):
    copy_seconds: float | None = None
    copy_bytes_per_second: float | None = None
    page_locked: bool | None = None
    copy_hidden_percent: float | None = None
    utilisation_percent: float | None = None


class CheckpointWrite(Struct):
    label: str
    seconds: float
    bytes_per_second: float
    content_wait_seconds: float
    snapshot_seconds: float | None = None
    stall_seconds: float | None = None
    durable_seconds: float | None = None
    start: str | None = None
    epoch: int | None = None  # in or after which it was due


class CheckpointRead(Struct):
    label: str
    seconds: float
    bytes_per_second: float
    storage_bytes_read: int | None
    cache: str
    witness: str = "none"
    start: str | None = None


class StepTimes(Struct):
    steps: int
    mean_seconds: float
    mean_wait_seconds: float
    max_wait_seconds: float


class Checkpoints(Struct):
    folder: str
    file_system: str
    bytes: int
    writes: int
    write_seconds: float
    write_bytes_per_second: float | None
    training_seconds_lost: float | None
    reads: int
    read_seconds: float
    read_bytes_per_second: float | None
    cache: str | None
    read_by_another_rank: bool
    per_write: list[CheckpointWrite]
    per_read: list[CheckpointRead]
    writer: str = "raw"
    streams: int = 1
    direct: bool = False
    asynchronous: bool = False
    files: int | None = None
    ranks: int | None = None
    full_ranks: int | None = None
    full_bytes: int | None = None
    shrunk_by: float = 1
    steps_during_writes: StepTimes | None = None
    steps_between_writes: StepTimes | None = None
    requests: Requests | None = None


class ShortSummary(Struct, kw_only=True):
    """The summary of a run without a dataset: one that only writes checkpoints, or ends before it has an index."""

    schema_version: int = SCHEMA_VERSION
    status: str = "failed"  # until the run ends, so that a killed job's file says so
    error: str | None = None
    tag: str | None = None
    start: str
    end: str | None = None
    result: Result = field(default_factory=Result)
    per_epoch: list[Pass] = field(default_factory=list)
    checkpoint: Checkpoints | None = None
    unavailable: dict[str, str] = field(default_factory=dict)
    # The rest are DLIO's keys. Those that are no lists describe rank 0's host.
    metric: dict[str, Any] = field(default_factory=dict)
    epochs: int = 0
    num_accelerators: int = 0
    num_hosts: int = 0
    num_files_train: int = 0
    num_files_eval: int = 0
    num_samples_per_file: int | float = 0
    data_size_per_host_GB: float = 0.0
    potential_caching: list[int] = field(default_factory=list)
    host_memory_GB: list[float] = field(default_factory=list)
    host_cpu_count: list[int | None] = field(default_factory=list)
    hostname: str = ""
    host_processor_name: str = ""
    host_cpuinfo: dict[str, str] = field(default_factory=dict)
    host_meminfo: dict[str, str] = field(default_factory=dict)


class Summary(ShortSummary, kw_only=True):
    verdict: Verdict = field(default_factory=lambda: Verdict("No verdict: no epoch has finished.", too_short=True))
    notes: list[str] = field(default_factory=list)
    setup: Setup
    dataset: Dataset
    rules: Rules = field(default_factory=Rules)
    per_eval: list[Pass] = field(default_factory=list)
    gpu: GpuFigures = field(default_factory=GpuFigures)
    skipped: list[Skipped] = field(default_factory=list)
    hosts: list[Host]
    ranks: list[Rank] = field(default_factory=list)
    histograms: Histograms = field(default_factory=Histograms)
    timeline: list[Span] = field(default_factory=list)
    versions: dict[str, Any]

    @property
    def seconds(self) -> float:
        """The wall time of all training epochs."""
        return sum(epoch.seconds for epoch in self.per_epoch)
