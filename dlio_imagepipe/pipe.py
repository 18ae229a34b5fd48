"""`ImagePipe`: checks a user's arguments, makes an index and a loader's job of them, and hands out the epochs."""

import inspect
import operator
import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .core.argument_checks import check_choice, check_type, whole_number
from .core.communicator import Communicator
from .core.cores import core_budget, usable_cores
from .core.errors import ConfigError
from .core.launch_environment import first_number, launched_ranks
from .cuda.named_device import gpu_named
from .dataset.index import open_index, with_kept_depth
from .loaders import LOADER_NAMES, make_loader
from .loaders.assembly import Assembly
from .loaders.base import Batch, Stream
from .loaders.job import Job
from .readers.base import ReadOptions
from .transforms import Transform, narrowing_warnings

if TYPE_CHECKING:
    import tensorflow as tf

    from .loaders.tf_native import TfNativeLoader

_Path = str | os.PathLike[str]
_MAX_THREADS = 4096
_TARGETS_ARE = "the path of a folder or a file. Add an array of your own in last_step, indexed by batch.ids"
_ONE_PROCESS = (
    "An ImagePipe works only in the process that made it, where its threads are. Make it in the process that reads "
    "from it; under a PyTorch DataLoader, set num_workers=0."
)
_READS_GROUPS_AGAIN = (
    "Random access reads and decodes a whole row group for each sample, which is slow. Give access='sequential', "
    "which reads each row group once, and shuffles the rows of several."
)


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
        keep_depth: bool = False,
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
        targets: _Path | None = None,
        target_key: str | Sequence[str] | None = None,
        last_step: Callable[[Batch, int], Batch | NDArray] | None = None,
    ) -> None:
        check_type("source", source, (os.PathLike, Iterable), "a folder, a file or a list of files")
        check_type("label_file", label_file, (os.PathLike, str, bytes, type(None)), "the path of a file")
        check_type("targets", targets, (os.PathLike, str, type(None)), _TARGETS_ARE)
        if targets == "":
            raise ConfigError(f"targets is '', but must be {_TARGETS_ARE}.")
        target_keys = _checked_target_keys(target_key)
        _check_last_step(last_step)
        for name, text in {"format": format, "key": key, "label_key": label_key}.items():
            check_type(name, text, (str, type(None)), "a name, or None")
        _check_switches(shuffle=shuffle, drop_last=drop_last, decode=decode, checksum=checksum, direct=direct)
        _check_switches(keep_depth=keep_depth)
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
        gpu = ranks.on_every_rank(lambda: gpu_named(device))
        own_target = ",".join(target_keys) if target_keys and targets is None else None
        index = open_index(
            source,
            format=format,
            options=ReadOptions(key, label_key, sample_axis, bool(checksum), target_key=own_target),
            classes=classes,
            label_file=label_file,
            skip_damaged=on_error == "skip",
            group=ranks,
        )
        if keep_depth and decode:
            index = with_kept_depth(index, ranks, skip_damaged=on_error == "skip")
        stored = index.decoded_spec.dtype if index.decoded_spec else None
        index = index.with_warnings(narrowing_warnings(stored, checked_transforms, checked_dtype))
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
            decode_threads=_optional_count("threads", threads, _MAX_THREADS),
            read_threads=_optional_count("read_threads", read_threads, _MAX_THREADS),
            prefetch=_optional_count("prefetch", prefetch, 65536),
            direct=bool(direct),
            cores=usable_cores() if comm is None else max(int(core_budget(ranks)), 1),
            gpu=gpu.driver.ordinal if gpu else None,
        )
        paired = None
        if targets is not None or target_keys:
            from .dataset.index.targets import find_targets

            paired = find_targets(index, targets, target_keys, ranks, skip_damaged=on_error == "skip")
        self._is_postprocessed = bool(paired or last_step)
        self._tf_loader: TfNativeLoader | None = None
        self._closed = False
        self._last_epoch: int | None = None  # the latest that was begun
        self._owner = os.getpid()
        _warn_of_unsharded_ranks(world_size, ranks.size)
        if access == "random" and self._job.group_unit and index.sample_count > index.file_count:
            index = index.with_warnings([_READS_GROUPS_AGAIN])
        if ranks.rank == 0:
            about_targets = paired.files.guesses if paired and paired.files else ()
            for message in (*index.guesses, *about_targets, *(f"Left out: {damage}" for damage in index.damaged)):
                warnings.warn(message, stacklevel=2)
        self._loader = make_loader(loader, self._job)
        if self._is_postprocessed:
            from .loaders.postprocessing import PostprocessingLoader

            self._loader = PostprocessingLoader(self._loader, paired, last_step)
        self._assembly = Assembly(self._loader, self._rank)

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
        epoch, start_step = whole_number("epoch", epoch, 0), whole_number("start_step", start_step, 0, len(self))
        return self._batches(self._assembly.stream, epoch, start_step)

    def as_tf_dataset(self, start_epoch: int = 0, *, to_gpu: bool = True) -> "tf.data.Dataset":
        """(data, labels) from the native op, whatever the loader. Each pass over it is the next epoch.

        With targets it gives (data, targets). With those or a last step, the batches come from the pipe's loader.

        Where TensorFlow sees a GPU it is prefetched there, and then allows no further step such as `map`: for those,
        and for a distribution strategy, turn `to_gpu` off. TensorFlow does not say when it has finished with a graph,
        so its threads last until `close` or exit.
        """
        from .loaders.tf_native import TfNativeLoader

        self._check_open()
        start_epoch = whole_number("start_epoch", start_epoch, 0)
        if self._is_postprocessed:
            from .loaders.postprocessing.tf_dataset import postprocessed_dataset

            on_host = partial(self._batches, self._loader.stream, start_step=0)
            return postprocessed_dataset(self._job, self._rank, on_host, start_epoch, bool(to_gpu))
        self._tf_loader = self._tf_loader or TfNativeLoader(self._job, for_graph=True)
        return self._tf_loader.dataset(self._rank, start_epoch, bool(to_gpu))

    def close(self) -> None:
        """Stop all threads and workers. Batches that were delivered stay valid."""
        self._closed = True
        if os.getpid() != self._owner:
            return
        self._assembly.close()
        if self._tf_loader:
            self._tf_loader.close()
        if self._last_epoch is not None:
            self._loader.warn_of_skips_and_retries(self._last_epoch, stacklevel=2)

    def __enter__(self) -> "ImagePipe":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(_ONE_PROCESS)

    def _check_process(self) -> None:
        """A forked child would wait for ever for threads that it does not have."""
        if os.getpid() != self._owner:
            raise RuntimeError(_ONE_PROCESS)

    def _check_open(self) -> None:
        self._check_process()
        if self._closed:
            raise ValueError("The ImagePipe is closed.")

    def _batches(
        self, start: Callable[[int, int, int], Stream], epoch: int, start_step: int
    ) -> Generator[Batch, None, None]:
        self._check_open()
        self._last_epoch = epoch
        stream = start(epoch, self._rank, start_step)
        try:
            for step in range(start_step, len(self)):
                batch = None if self._closed else next(stream, None)
                if batch is None:
                    raise ValueError("The ImagePipe was closed during an epoch.")
                if step == len(self) - 1:  # a caller that counts its steps never asks for more
                    self._loader.warn_of_skips_and_retries(epoch, stacklevel=2)
                yield batch
                self._check_process()
        finally:
            if os.getpid() == self._owner:  # in a forked child, a lock that a thread held is never released
                stream.close()
                self._loader.warn_of_skips_and_retries(epoch, stacklevel=2)


def _check_switches(**switches: bool) -> None:
    for name, switch in switches.items():
        check_choice(name, switch, (False, True))  # the text "False" would count as true


def _checked_transforms(transforms: Iterable[Transform] | None) -> tuple[Transform, ...]:
    if transforms is None:
        return ()
    checked = tuple(transforms) if isinstance(transforms, Iterable) else (transforms,)
    for transform in checked:
        if not isinstance(transform, Transform):
            raise ConfigError(
                f"{transform!r} is not a transform. Give instances from dlio_imagepipe.transforms, "
                "and a function of your own as last_step."
            )
    return checked


def _checked_target_keys(target_key: str | Sequence[str] | None) -> tuple[str, ...]:
    keys = tuple(target_key) if isinstance(target_key, list | tuple) else (target_key,)
    if target_key is not None and not (keys and all(key and isinstance(key, str) for key in keys)):
        raise ConfigError(f"target_key is {target_key!r}, but must be a name, or a list of a table's columns.")
    return () if target_key is None else tuple(map(str, keys))


def _check_last_step(function: Callable[..., object] | None) -> None:
    try:
        if function is not None:
            inspect.signature(function).bind("batch", "epoch")
    except TypeError:
        raise ConfigError(f"last_step is {function!r}, but must be a function of (batch, epoch).") from None
    except ValueError:  # A compiled function may not tell its arguments.
        pass


def _checked_dtype(dtype: DTypeLike | None) -> np.dtype | None:
    try:
        return None if dtype is None else np.dtype(dtype)
    except TypeError:
        raise ConfigError(f"dtype is {dtype!r}, but must be a NumPy type or its name, such as 'float32'.") from None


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
