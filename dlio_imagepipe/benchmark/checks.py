"""What a run refuses before its first epoch, beyond what its config and its loader do. A dry run calls these too."""

from .. import _engine
from ..config.schema import Metric, Workload
from ..core.errors import ConfigError, DataError
from ..loaders.job import Job
from ..storage import storage_for
from ..transforms import Normalize

_ANY_SIDE = 1 << 15  # stands for a side that varies from sample to sample


def check_compute(workload: Workload, compute: str, accelerators_per_rank: int, *, strict: bool) -> None:
    if compute != "emulated":
        from .compute.models import check_model

        check_model(compute, workload.model.name, accelerators_per_rank)
    elif strict and not workload.train.computation_time.mean:
        raise ConfigError("strict=true judges utilisation, which needs a step time. Choose an accelerator.")


def check_samples(job: Job, workload: Workload, compute: str) -> None:
    """Whether the transforms and the model fit the samples. This reads no file, so it can precede generation."""
    reader, spec = workload.reader, job.index.decoded_spec
    if spec and job.transforms and not reader.loader and reader.data_loader != "synthetic":
        knows_channels = None not in spec.shape[-1:]
        transforms = [each for each in job.transforms if knows_channels or not isinstance(each, Normalize)]
        try:
            _engine.Geometry(transforms, 0).steps(0, 0, [side or _ANY_SIDE for side in spec.shape])
        except DataError as error:
            raise ConfigError(
                f"workload.reader.transforms do not fit this dataset's {job.index.reader.name} samples: "
                f"{str(error).replace(str(_ANY_SIDE), 'N')}. Change or remove them, or choose another format."
            ) from None
    if compute != "emulated":
        from .compute.models import check_input

        check_input(compute, workload.model.name, job)


def check_counted_steps(metric: Metric, steps: int) -> None:
    """An epoch of one step may run with the default exclusion, although it has no utilisation."""
    start, end = metric.exclude_start_steps, metric.exclude_end_steps
    if start + end >= steps and (start, end) != (1, 0):
        raise ConfigError(
            f"workload.metric.exclude_start_steps={start} and exclude_end_steps={end} leave no step for utilisation, "
            f"since an epoch has {steps:,}. Exclude fewer, or use more data."
        )


def check_can_be_cached(root: str) -> None:
    if storage_for(root).counts_requests:
        raise ConfigError(
            f"workload.reader.read_type=memory needs a mounted file system, since no host caches {root}. Use on_demand."
        )
