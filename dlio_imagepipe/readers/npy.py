"""NumPy's NPY files: one array each."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import BinaryIO

from numpy.typing import NDArray

from ..storage import open_file
from ..storage.failures import BadFile, check_one_sample, reading
from . import npy_stream
from .arrays import SampledArray, has_dlio_name
from .base import Description, FileReader, Findings, ReadSamples, Samples, WriteOptions
from .layout import Int64s


class NpyReader(FileReader):
    name = "npy"
    suffixes = (".npy",)
    engine_parser = "npy"
    framework_reader = "numpy"
    stores_labels = False
    dlio_samples_last = True

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return head.startswith(npy_stream.MAGIC)

    def infer_options(self, path: str) -> "NpyReader":
        with reading(path), open_file(path) as file:
            if self.options.key is not None or self.options.label_key:
                raise BadFile("is an NPY file, whose one array has no name. Leave key and label_key unset.")
            _, array = self._find(file, path)
        axis = array.resolved_axis(self._asked_axis(path))
        is_sure = self.options.sample_axis != "auto" or (axis == -1 and _fits_dlio_layout(path, array.shape))
        reader = NpyReader(replace(self.options, label_key=None, sample_axis=axis), array.dataset_spec)
        return reader.with_findings(path, Findings(guessed_shape=() if is_sure else array.shape))

    def describe(self, path: str) -> Description:
        with reading(path), open_file(path) as file:
            header, array = self._find(file, path)
            layout = header.layout(array, header.size)
        return Description(layout, array.spec, details={"order": "Fortran" if header.fortran_order else "C"})

    def read_function(self, file: BinaryIO, path: str, layout: Int64s | None) -> ReadSamples:
        header, array = self._find(file, path)
        array.check_matches(self.spec)
        if layout is None:
            check_one_sample(array.count)
        return lambda first, count: Samples(npy_stream.read_range(file, header.size, header, array, first, count))

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        for piece in npy_stream.sample_pieces(samples, len(labels), self.name, last_axis=options.dlio_layout):
            file.write(piece)

    def _asked_axis(self, path: str) -> int | None:
        if self.options.sample_axis == "auto":
            return -1 if has_dlio_name(path) else 0
        return self.options.sample_axis

    def _find(self, file: BinaryIO, path: str) -> tuple[npy_stream.Header, SampledArray]:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        header = npy_stream.read_header(file)
        array = SampledArray.checked(header.dtype, header.shape, self._asked_axis(path))
        header.check_fits(size)
        return header, array


def _fits_dlio_layout(path: str, shape: tuple[int, ...]) -> bool:
    """Whether the shape fits DLIO's layout. Other files have DLIO's names too, but samples on the first axis."""
    if not shape or shape[-1] == 1:
        return True
    if len(shape) == 3 and shape[0] == shape[1]:
        return True
    is_stack = (len(shape) == 3 and shape[1] == shape[2]) or (len(shape) == 4 and shape[3] == 3 != shape[2])
    return os.path.basename(path).startswith("img_") and not is_stack
