"""PyTorch's distributed checkpoint. Each rank saves a folder with its own metadata, so no process group is needed."""

import os
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import torch
import torch.distributed.checkpoint as dcp

from ...storage.base import Storage
from ..shard import Shard
from .base import naming_failure
from .torch_save import TYPES, TorchSaveWriter, loading, tensors_of, verify_tensors

_METADATA = ".metadata"
_METADATA_NAMES = """Metadata MetadataIndex StorageMeta TensorStorageMetadata ChunkStorageMetadata TensorProperties
    _MEM_FORMAT_ENCODING _StorageInfo Size _get_layout"""

warnings.filterwarnings("ignore", "torch.distributed is disabled, unavailable or uninitialized")


class DistributedWriter(TorchSaveWriter):
    def paths(self, shards: Sequence[Shard]) -> list[str]:
        names = [*(f"__0_{stream}.distcp" for stream in range(self._streams)), _METADATA]
        return [os.path.join(_folder(shards), name) for name in names] if shards else []

    def write(self, shards: Sequence[Shard]) -> float:
        if shards:
            with naming_failure("written", folder := _folder(shards)):
                self._storage.make_folders([folder])
            writer = dcp.FileSystemWriter(folder, sync_files=False, thread_count=self._streams)  # the store syncs
            writer.fs, writer.path = _StoreFiles(self._storage, self.create), folder
            state = {name: tensor for shard in shards for name, tensor in tensors_of(shard).items()}
            with _unwrapped():
                dcp.save(state, storage_writer=writer, no_dist=True)
        return 0.0

    def read(self, shards: Sequence[Shard]) -> Callable[[], None]:
        if not shards:
            return lambda: None
        tensors = [each for shard in shards for each in shard.tensors]
        state = {each.name: torch.empty(each.elements, dtype=TYPES[each.datatype]) for each in tensors}
        with loading(folder := _folder(shards)), _unwrapped():
            with self._storage.open(os.path.join(folder, _METADATA)) as file:
                metadata = _MetadataUnpickler(file).load()
            reader = dcp.FileSystemReader(folder)
            reader.fs, reader.path = _StoreFiles(self._storage, self.create), folder
            reader.read_metadata = lambda **_: metadata
            dcp.load(state, storage_reader=reader, no_dist=True)

        def verify() -> None:
            with loading(folder):
                for shard in shards:
                    verify_tensors(shard, state)

        return verify


def _folder(shards: Sequence[Shard]) -> str:
    """It is named after the rank's last file of the plan, which no other rank has."""
    return shards[-1].stem.removesuffix("_optim_states") + ".dcp"


class _StoreFiles:
    """The calls of PyTorch's `FileSystemBase`, on a store. A file appears only when it is whole, so none is renamed."""

    def __init__(self, storage: Storage, create: Callable[[str], Any]) -> None:
        self._storage, self._create = storage, create
        self._failure: OSError | None = None

    @contextmanager
    def create_stream(self, path: str, mode: str) -> Iterator[BinaryIO]:
        """PyTorch loses the errors of its threads. They are raised in place of writing the metadata, which is last."""
        if mode == "rb":
            with self._storage.open(path) as file:
                yield file
        elif path.endswith(".tmp"):
            if self._failure:
                raise self._failure
            with self._create(path.removesuffix(".tmp")) as file:
                yield file
        else:
            file = None
            try:
                with self._create(path) as file:
                    yield file
            except OSError as error:
                self._failure = self._failure or error
                if file is None:
                    raise

    def concat_path(self, path: str, suffix: str) -> str:
        return os.path.join(path, suffix)

    def exists(self, path: str) -> bool:
        return False  # each checkpoint has a new folder

    def mkdir(self, path: str) -> None:
        pass

    def rename(self, path: str, new_path: str) -> None:
        pass


class _MetadataUnpickler(pickle.Unpickler):
    """PyTorch's own reader would run any code in the file, and a shared folder may hold other users' checkpoints."""

    def find_class(self, module: str, name: str) -> Any:
        is_type = module == "torch" and isinstance(vars(torch).get(name), torch.dtype)
        if not (is_type or (module.partition(".")[0] == "torch" and name in _METADATA_NAMES.split())):
            raise pickle.UnpicklingError(f"its metadata names {module}.{name}")
        return super().find_class(module, name)


@contextmanager
def _unwrapped() -> Iterator[None]:
    try:
        yield
    except dcp.CheckpointException as error:
        raise error.failures[0][0] from None
