"""`torch.save` and `torch.load` of a dictionary of tensors for each file, as DLIO and DeepSpeed use them."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import torch

from ..shard import BLOCK_BYTES, Shard, block_checksums
from .base import Writer, naming_failure

TYPES = {
    **{"int8": torch.int8, "uint8": torch.uint8, "fp16": torch.float16},
    **{"bf16": torch.bfloat16, "fp32": torch.float32, "fp64": torch.float64},
}
_ENDING = ".pt"
_MAX_BYTES_A_WRITE = 16 * BLOCK_BYTES


class TorchSaveWriter(Writer):
    def paths(self, shards: Sequence[Shard]) -> list[str]:
        return [shard.stem + _ENDING for shard in shards]

    def write(self, shards: Sequence[Shard]) -> float:
        def save(shard: Shard) -> None:
            with self.create(shard.stem + _ENDING) as file:
                torch.save(tensors_of(shard), file)

        self._in_streams(save, shards)
        return 0.0

    def read(self, shards: Sequence[Shard]) -> Callable[[], None]:
        def load(shard: Shard) -> Any:
            with loading(path := shard.stem + _ENDING), self._storage.open(path) as file:
                return torch.load(file, weights_only=True)

        states = self._in_streams(load, shards)

        def verify() -> None:
            for shard, state in zip(shards, states, strict=True):
                with loading(shard.stem + _ENDING):
                    verify_tensors(shard, state)

        return verify

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        """A file of the store that PyTorch may close, and ask for its position."""
        with naming_failure("written", path), self._storage.publish(path, streaming=True) as file:
            sink = _Sink(file, self._advance)
            with io.BufferedWriter(sink) as buffered:
                yield buffered
            if sink.failure:
                raise sink.failure


class _Sink(io.RawIOBase):
    """It holds a failure back and drops what follows, since PyTorch's zip writer would hide the cause."""

    def __init__(self, file: BinaryIO, advance: Callable[[], None]) -> None:
        self._file, self._advance, self._position = file, advance, 0
        self.failure: Exception | None = None

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, content: Any) -> int:
        count = len(content)
        if not self.failure:
            try:
                self._advance()
                count = self._file.write(content[:_MAX_BYTES_A_WRITE])
            except Exception as error:
                self.failure = error
        self._position += count
        return count


def tensors_of(shard: Shard) -> dict[str, Any]:
    """Views of the snapshot. Each has a storage of its own, or PyTorch would save the whole snapshot for it."""
    assert shard.snapshot is not None
    tensors, start = {}, 0
    for each in shard.tensors:
        content, dtype = shard.snapshot[start : start + each.size], TYPES[each.datatype]
        tensors[each.name] = torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)
        start += each.size
    return tensors


def verify_tensors(shard: Shard, state: Mapping[str, Any]) -> None:
    found = [state[each.name] for each in shard.tensors]
    for planned, tensor in zip(shard.tensors, found, strict=True):
        if (tensor.dtype, tensor.numel()) != (TYPES[planned.datatype], planned.elements):
            raise OSError(f"its tensor {planned.name} has another type or size than was written")
    shard.verify(block_checksums(memoryview(tensor.view(torch.uint8).numpy()) for tensor in found))


@contextmanager
def loading(path: str) -> Iterator[None]:
    """PyTorch reports a damaged file by errors of many types."""
    with naming_failure("recovered", path):
        try:
            yield
        except (OSError, MemoryError):
            raise
        except Exception as error:
            reason = str(error).partition("\n")[0].partition(". ")[0]
            raise OSError(f"PyTorch cannot load it ({type(error).__name__}: {reason})") from error
