"""`ImagePipe`: the one place where storage, reader, index, plan, loader and the copy to the GPU are put together.

The benchmark drives this class too. What it needs beyond the public arguments is `BenchmarkIndexing`, the methods
under "The benchmark's interface", and the counters of `_loader` and `_copier`.
"""

import operator
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from .core.argument_checks import check_choice, check_type, whole_number
from .core.communicator import Communicator
from .core.cores import core_budget, usable_cores
from .core.errors import ConfigError
from .core.group import Group
from .core.launch_environment import first_number, launched_ranks
from .cuda.named_device import gpu_named
from .dataset.index import open_index, with_hidden_links
from .loaders import LOADER_NAMES, make_loader
from .loaders.base import Batch, Loader, Stream
from .loaders.job import Job
from .readers.base import Reader, ReadOptions, SampleSpec
from .transforms import Normalize, Transform

if TYPE_CHECKING:
    import tensorflow as tf

    from .loaders.common.gpu_copier import Copier
    from .loaders.tf_native import TfNativeLoader

_Path = str | os.PathLike[str]
_MOST_THREADS = 4096
_ONE_PROCESS = (
    "An ImagePipe works only in the process that made it, where its threads are. Make it in the process that reads "
    "from it; under a PyTorch DataLoader, set num_workers=0."
)


@dataclass(frozen=True)
class BenchmarkIndexing:
    """How the benchmark indexes. A pipe that is given one warns of nothing, and has no loader until `_start`."""

    group: Group  # the ranks that share a copy of the dataset
    reader_plugin: Callable[[ReadOptions], Reader] | None = None
    one_sample_a_file: bool = False  # so no file needs to be opened
    keep_cold: bool = False  # look into no file that indexing does not need
    find_hidden_links: bool = False
    max_files: int | None = None


class ImagePipe:
    """One rank's share of a dataset, in an order that depends only on the seed and the epoch.

    docs/training.md describes each argument. A bad argument raises `ValueError`, and bad data `DataError`.
    """

    def __init__(
        self,
        source: _Path | Iterable[_Path],
        batch_size: int = 64,
        *,
        format: str | None = None,
        loader: str = "native",
        transforms: Iterable[Transform] | None = (),
        seed: int = 0,
        shuffle: bool = True,
        rank: int = 0,
        world_size: int = 1,
        drop_last: bool = True,
        layout: Literal["NHWC", "NCHW"] = "NHWC",
        dtype: DTypeLike | None = None,
        key: str | None = None,
        label_key: str | None = None,
        sample_axis: int | Literal["auto"] | None = "auto",
        threads: int | None = None,
        read_threads: int | None = None,
        prefetch: int | None = None,
        direct: bool = False,
        access: Literal["random", "sequential"] = "random",
        decode: bool = True,
        checksum: bool = True,
        on_error: Literal["stop", "skip"] = "stop",
        classes: Sequence[str] | None = None,
        label_file: _Path | None = None,
        device: str | None = None,
        comm: Any = None,
        _benchmark: BenchmarkIndexing | None = None,
    ) -> None:
        check_type("source", source, (os.PathLike, Iterable), "a folder, a file or a list of files")
        check_type("label_file", label_file, (os.PathLike, str, bytes, type(None)), "the path of a file")
        for name, text in {"format": format, "key": key, "label_key": label_key}.items():
            check_type(name, text, (str, type(None)), "a name, or None")
        _check_switches(shuffle=shuffle, drop_last=drop_last, decode=decode, checksum=checksum, direct=direct)
        checked_transforms, checked_dtype = _checked_transforms(transforms), _checked_dtype(dtype)
        check_choice("loader", loader, LOADER_NAMES)
        check_choice("layout", layout, ("NHWC", "NCHW"))
        check_choice("access", access, ("random", "sequential"))
        check_choice("on_error", on_error, ("stop", "skip"))
        if sample_axis not in ("auto", None):
            sample_axis = whole_number("sample_axis", sample_axis, -32, 31)
        world_size = whole_number("world_size", world_size, 1)
        self._rank = whole_number("rank", rank, 0, world_size - 1)
        ranks = _ranks_of(comm)
        self._gpu = ranks.together(lambda: gpu_named(device))
        indexing = _benchmark or BenchmarkIndexing(ranks)
        index = open_index(
            source,
            format=format,
            reader=indexing.reader_plugin,
            options=ReadOptions(key, label_key, sample_axis, bool(checksum)),
            one_sample_a_file=indexing.one_sample_a_file,
            classes=classes,
            label_file=label_file,
            skip_damaged=on_error == "skip",
            group=indexing.group,
            keep_cold=indexing.keep_cold,
        )
        index = with_hidden_links(index, indexing.group) if indexing.find_hidden_links else index
        index = index.first_files(indexing.max_files) if indexing.max_files else index
        if not any(isinstance(transform, Normalize) for transform in checked_transforms):
            index = replace(index, guesses=(*index.guesses, *_narrowing_warnings(index.reader.spec, checked_dtype)))
        self._job = Job(
            index,
            batch_size=whole_number("batch_size", batch_size, 1),
            shards=world_size,
            seed=whole_number("seed", seed, 0, 2**64 - 1),
            access=access,
            shuffle_files=bool(shuffle),
            shuffle_samples=bool(shuffle),
            drop_last=bool(drop_last),
            transforms=checked_transforms,
            layout=layout,
            dtype=checked_dtype,
            decode=bool(decode),
            on_error=on_error,
            decode_threads=_optional_count("threads", threads, _MOST_THREADS),
            read_threads=_optional_count("read_threads", read_threads, _MOST_THREADS),
            prefetch=_optional_count("prefetch", prefetch, 65536),
            direct=bool(direct),
            cores=usable_cores() if comm is None else max(int(core_budget(ranks)), 1),
            gpu=self._gpu.driver.ordinal if self._gpu else None,
        )
        self._loader_name = loader
        self._copier: Copier | None = None
        self._tf_loader: TfNativeLoader | None = None
        self._closed = False
        self._last_epoch: int | None = None  # that was begun
        self._owner = os.getpid()
        if not _benchmark:
            _warn_of_unsharded_ranks(world_size, ranks.size)
            if ranks.rank == 0:
                for message in (*index.guesses, *(f"Left out: {damage}" for damage in index.damaged)):
                    warnings.warn(message, stacklevel=2)
            self._open_loader()

    @property
    def classes(self) -> list[str]:
        """A label is a position in this list."""
        return list(self._job.index.classes)

    def __len__(self) -> int:
        """The batches in an epoch, which are as many on every rank."""
        return self._job.steps

    def locate(self, sample_id: int) -> tuple[str, int]:
        """The path of the file that holds a sample, and the sample's index within it."""
        file, position = self._job.index.locate(operator.index(sample_id))
        return self._job.index.path(file), position

    def epoch(self, epoch: int, start_step: int = 0) -> Iterator[Batch]:
        """The batches of an epoch, from `start_step` on. Earlier batches are not read."""
        self._check_open()
        return self._batches(whole_number("epoch", epoch, 0), whole_number("start_step", start_step, 0, len(self)))

    def as_tf_dataset(self, start_epoch: int = 0, *, to_gpu: bool = True) -> "tf.data.Dataset":
        """(data, labels) from the native op, whatever the loader. Each pass over it is the next epoch.

        Where TensorFlow sees a GPU it is prefetched there, and then allows no further step such as `map`: for those,
        and for a distribution strategy, turn `to_gpu` off. TensorFlow does not say when it has finished with a graph,
        so its threads last until `close` or exit.
        """
        from .loaders.tf_native import TfNativeLoader

        self._check_open()
        self._tf_loader = self._tf_loader or TfNativeLoader(self._job, for_graph=True)
        return self._tf_loader.dataset(self._rank, whole_number("start_epoch", start_epoch, 0), bool(to_gpu))

    def close(self) -> None:
        """Stop all threads and workers. Batches that were delivered stay valid."""
        self._closed = True
        if os.getpid() != self._owner or not hasattr(self, "_loader"):
            return
        self._loader.close()
        if self._copier:
            self._copier.close()
        if self._tf_loader:
            self._tf_loader.close()
        if self._last_epoch is not None:
            self._loader.warn_of_skipped(self._last_epoch, stacklevel=2)

    def __enter__(self) -> "ImagePipe":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(_ONE_PROCESS)

    # The benchmark's interface

    def _start(self, accelerators: int, loader_plugin: Callable[[Job], Loader] | None, **job_fields: Any) -> None:
        """Start the loader, with one shard for each of this rank's accelerators on one pool of threads.

        As in DLIO, where each accelerator is a rank, the thread counts hold for each. A batch is handed over only once
        it is on the GPU, so that the step loop sees what the copy costs.
        """
        job = self._job
        self._job = replace(
            job,
            accelerators=accelerators,
            shards=job.shards * accelerators,
            read_threads=job.read_threads and job.read_threads * accelerators,
            decode_threads=job.decode_threads and job.decode_threads * accelerators,
            **job_fields,
        )
        self._open_loader(loader_plugin, wait_for_copies=True)

    @property
    def _shards(self) -> range:
        return range(self._rank * self._job.accelerators, (self._rank + 1) * self._job.accelerators)

    def _stream(self, epoch: int, shard: int, start_step: int = 0) -> Stream:
        """The batches that `epoch` hands out. Reading starts at once."""
        stream = self._loader.stream(epoch, shard, start_step)
        return self._copier.wrap(stream) if self._copier else stream

    def _without_io(self, steps: int) -> "ImagePipe":
        """A pipe with the first `steps` of this one's plan and batches of the same shape, which reads nothing."""
        twin = object.__new__(ImagePipe)  # `copy.copy` would call `__reduce__`
        vars(twin).update(vars(self))
        twin._loader_name = "synthetic"
        twin._job = replace(
            self._job,
            max_steps=min(steps, len(self)),
            on_error="stop",
            direct=False,
            trace=False,
            preprocess_seconds=(0.0, 0.0),
        )
        twin._open_loader(wait_for_copies=True)
        return twin

    # Internal

    def _open_loader(self, plugin: Callable[[Job], Loader] | None = None, *, wait_for_copies: bool = False) -> None:
        self._loader = make_loader(self._loader_name, self._job, plugin)
        if self._gpu:
            from .loaders.common import gpu_copier

            self._copier = gpu_copier.Copier(self._gpu, self._loader, wait=wait_for_copies)

    def _check_process(self) -> None:
        """A forked child would wait for ever for threads that it does not have."""
        if os.getpid() != self._owner:
            raise RuntimeError(_ONE_PROCESS)

    def _check_open(self) -> None:
        self._check_process()
        if self._closed:
            raise ValueError("The ImagePipe is closed.")

    def _batches(self, epoch: int, start_step: int) -> Iterator[Batch]:
        self._check_open()
        self._last_epoch = epoch
        stream = self._stream(epoch, self._rank, start_step)
        try:
            for step in range(start_step, len(self)):
                batch = None if self._closed else next(stream, None)
                if batch is None:
                    raise ValueError("The ImagePipe was closed during an epoch.")
                if step == len(self) - 1:  # a caller that counts its steps never asks for more
                    self._loader.warn_of_skipped(epoch, stacklevel=2)
                yield batch
                self._check_process()
        finally:
            if os.getpid() == self._owner:  # in a forked child, a lock that a thread held is never released
                stream.close()
                self._loader.warn_of_skipped(epoch, stacklevel=2)


def _check_switches(**switches: bool) -> None:
    for name, switch in switches.items():
        check_choice(name, switch, (False, True))  # the text "False" would count as true


def _checked_transforms(transforms: Iterable[Transform] | None) -> tuple[Transform, ...]:
    if transforms is None:
        return ()
    checked = tuple(transforms) if isinstance(transforms, Iterable) else (transforms,)
    for transform in checked:
        if not isinstance(transform, Transform):
            raise ConfigError(f"{transform!r} is not a transform. Give instances from dlio_imagepipe.transforms.")
    return checked


def _checked_dtype(dtype: DTypeLike | None) -> np.dtype | None:
    try:
        return None if dtype is None else np.dtype(dtype)
    except TypeError:
        raise ConfigError(f"dtype is {dtype!r}, but must be a NumPy type or its name, such as 'float32'.") from None


def _narrowing_warnings(stored: SampleSpec | None, dtype: np.dtype | None) -> Iterator[str]:
    """float32 is taken to hold any real data, so that the usual cast from float64 is quiet."""
    if stored is None or dtype is None or dtype == np.float32 or not {stored.dtype.kind, dtype.kind} <= set("iuf"):
        return
    source, target = (np.finfo(each) if each.kind == "f" else np.iinfo(each) for each in (stored.dtype, dtype))
    if int(source.min) < int(target.min) or int(source.max) > int(target.max):
        yield (
            f"dtype={dtype} holds only {int(target.min):,} to {int(target.max):,}, but the samples are stored as "
            f"{stored.dtype.name}. Values beyond that range will be wrong. If there are any, choose a wider dtype."
        )


def _optional_count(name: str, value: int | None, most: int) -> int | None:
    return None if value is None else whole_number(name, value, 1, most)


def _ranks_of(comm: Any) -> Communicator:
    if comm is not None and not hasattr(comm, "Iallreduce"):
        raise ConfigError(f"comm is {comm!r}, but must be an mpi4py communicator, such as MPI.COMM_WORLD.")
    if comm is not None and not comm:
        raise ConfigError("comm is MPI.COMM_NULL, so this rank is not in the group. Pass None to index alone.")
    return Communicator(comm)


def _warn_of_unsharded_ranks(world_size: int, comm_size: int) -> None:
    ranks = max(comm_size, launched_ranks() or 1, first_number(("WORLD_SIZE",)) or 1)  # the last is torchrun's
    if world_size == 1 and ranks > 1:
        warnings.warn(
            f"This is one of {ranks} ranks, but its ImagePipe has world_size=1, so every rank will read the same "
            "samples. Pass rank and world_size.",
            stacklevel=3,
        )
