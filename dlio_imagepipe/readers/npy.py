"""NumPy's NPY files: one array each."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import BinaryIO

from numpy.typing import NDArray

from . import npy_stream
from .arrays import SampledArray
from .base import Description, Opener, Reader, ReadSamples, Samples, WriteOptions
from .failures import BadFile, check_one_sample, damaged, reading
from .layout import Words


class NpyReader(Reader):
    name = "npy"
    suffixes = (".npy",)
    engine_parser = "npy"

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return head.startswith(npy_stream.MAGIC)

    def settled(self, path: str) -> "NpyReader":
        with reading(path), open(path, "rb") as file:
            if self.options.key is not None or self.options.label_key is not None:
                raise BadFile("is an NPY file, whose one array has no name. Leave key and label_key unset.")
            _, array = self._find(file, path)
        axis = array.settled_axis(self._asked_axis(path))
        return NpyReader(replace(self.options, sample_axis=axis), array.open_spec)

    def describe(self, path: str) -> Description:
        with reading(path), open(path, "rb") as file:
            header, array = self._find(file, path)
            layout = header.layout(array, header.size)
        return Description(layout, array.spec, details={"order": "Fortran" if header.fortran_order else "C"})

    @contextmanager
    def open(self, path: str, opener: Opener, layout: Words | None) -> Iterator[ReadSamples]:
        def read(first: int, count: int) -> Samples:
            with reading(path):
                return Samples(npy_stream.read_range(file, header.size, header, array, first, count))

        with ExitStack() as stack:
            with reading(path):
                file = stack.enter_context(opener(path))
                header, array = self._find(file, path)
                array.check_matches(self.spec)
                if layout is None:
                    check_one_sample(array.count)
            yield read

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        for piece in npy_stream.sample_pieces(samples, len(labels), self.name, last_axis=options.dlio_layout):
            file.write(piece)

    def _asked_axis(self, path: str) -> int | None:
        if self.options.sample_axis == "auto":
            return -1 if npy_stream.has_dlio_name(path) else 0
        return self.options.sample_axis

    def _find(self, file: BinaryIO, path: str) -> tuple[npy_stream.Header, SampledArray]:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        header = npy_stream.read_header(file)
        array = SampledArray.checked(header.dtype, header.shape, self._asked_axis(path))
        if header.size + header.data_bytes > size:
            raise damaged(f"its array needs {header.size + header.data_bytes:,} bytes, and it has {size:,}")
        return header, array
