"""NumPy's NPZ files: named arrays in a ZIP archive, stored or deflated."""

from collections.abc import Iterable
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..storage import open_file
from ..storage.failures import check_extent, check_one_sample, reading
from . import choice, npy_stream
from .arrays import SampledArray, as_labels, entry_of, has_dlio_name, non_numeric
from .base import Description, FileReader, Findings, ReadSamples, Samples, WriteOptions
from .layout import ArrayLayout, Filter, Int64s
from .npz_archive import LIBRARY_ERRORS, LOCAL_SIGNATURE, Archive, Member, write_archive

_LABEL_BYTES = 1 << 10  # more than this beside a sample is taken for other arrays


class NpzReader(FileReader):
    name = "npz"
    suffixes = (".npz",)
    engine_parser = "npz"
    library_errors = LIBRARY_ERRORS
    has_checksums = True
    checksum_needs_decoding = True
    dlio_samples_last = True

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        name_bytes = int.from_bytes(head[26:28], "little")
        return head.startswith(LOCAL_SIGNATURE) and head[30 : 30 + name_bytes].endswith(b".npy")

    def infer_options(self, path: str) -> "NpzReader":
        with reading(path, *LIBRARY_ERRORS), open_file(path) as file:
            return self._inferred(Archive(file, self.options.checksum), path)

    def describe(self, path: str) -> Description:
        with reading(path, *LIBRARY_ERRORS), open_file(path) as file:
            archive = Archive(file, self.options.checksum)
            member, array, labels = self._inferred(archive, path)._find(archive)
            details = {
                "compression": "deflate" if member.is_deflated else "none",
                "order": "Fortran" if member.header.fortran_order else "C",
            }
            return Description(self._layout(archive, member, array), array.spec, labels, details=details)

    def read_function(self, file: BinaryIO, path: str, layout: Int64s | None) -> ReadSamples:
        archive = Archive(file, self.options.checksum)
        member, array, labels = self._inferred(archive, path)._find(archive)
        array.check_matches(self.spec)
        if layout is None:
            check_one_sample(array.count)

        def read(first: int, count: int) -> Samples:
            if self._is_read_whole(member, array):
                data = array.samples_first(archive.read_whole(member)[array.selection(first, count)])
            else:
                offset = member.offset + member.header.size
                data = npy_stream.read_range(file, offset, member.header, array, first, count)
            return Samples(data, None if labels is None else labels[first : first + count])

        return read

    def write(self, file: BinaryIO, samples: Iterable[NDArray | bytes], labels: NDArray, options: WriteOptions) -> None:
        key, label_key = ("x", "y") if options.dlio_layout else ("data", "labels")
        members = {
            key: npy_stream.sample_pieces(samples, len(labels), self.name, last_axis=options.dlio_layout),
            label_key: npy_stream.array_pieces(np.asarray(labels, np.int64)),
        }
        write_archive(file, members, options.compression_level if options.compression == "gzip" else None)

    def _inferred(self, archive: Archive, path: str) -> "NpzReader":
        if self.spec is not None:
            return self
        findings = Findings()
        key, label_key, axis = self.options.key, self.options.label_key, self.options.sample_axis
        others = [name for name in archive.infos if name != (self.options.target_key or "").removesuffix(".npy")]
        if not key:
            entries = {name: _entry(archive.header(name)) for name in others}
            key, findings.guesses = choice.choose_key(entries, label_key)
        key = _member_key(archive, "key", key)
        header = archive.header(key)
        if axis == "auto" and key == "x" and _has_dlio_layout(archive, header.shape, path):
            axis = -1
        array = SampledArray.checked(header.dtype, header.shape, axis)
        if label_key is None:
            headers = {name: archive.header(name) for name in choice.label_like(key, others)}
            label_key = array.choose_label(key, headers, archive.read, findings)
        else:
            label_key = _member_key(archive, "label_key", label_key) if label_key else None
        if axis == "auto":
            names = [label_key] if label_key else choice.label_like(key, archive.infos)
            findings.guessed_shape = array.shape_if_guessed(archive.header(name).shape for name in names)
        options = replace(self.options, key=key, label_key=label_key, sample_axis=array.resolved_axis(axis))
        reader, stored = NpzReader(options, array.dataset_spec), archive.infos[key].compress_size
        reader.sample_fills_file = (
            sum(info.compress_size for info in archive.infos.values()) <= stored * 1.1 + _LABEL_BYTES
        )
        return reader.with_findings(path, findings)

    def _find(self, archive: Archive) -> tuple[Member, SampledArray, NDArray[np.int64] | None]:
        assert self.options.key is not None
        member = archive.member(_member_key(archive, "key", self.options.key))
        array = SampledArray.checked(member.header.dtype, member.header.shape, self.options.sample_axis)
        archive.check_sizes(member)
        if self.options.label_key is None:
            return member, array, None
        label_key = _member_key(archive, "label_key", self.options.label_key)
        labels = archive.member(label_key)
        array.check_labels(label_key, labels.header.dtype, labels.header.shape)
        archive.check_sizes(labels)
        return member, array, as_labels(label_key, archive.read_whole(labels))

    def _is_read_whole(self, member: Member, array: SampledArray) -> bool:
        """Whether every read takes the whole member, with its NPY header."""
        return member.is_deflated or (self.options.checksum and not member.header.is_sliceable(array))

    def _layout(self, archive: Archive, member: Member, array: SampledArray) -> ArrayLayout:
        layout = member.header.layout(array, member.offset + member.header.size)
        if not array.count:
            return layout
        if not self._is_read_whole(member, array):
            if self.options.checksum:  # reading a slice cannot check the member's CRC, so it is checked once here
                archive.verify(member)
            return layout
        check_extent("an array", member.info.file_size)
        return replace(
            layout,
            chunks=np.array([[member.offset, member.info.compress_size, 0]], np.int64),
            filters=(Filter.RAW_DEFLATE,) if member.is_deflated else (),
            header_bytes=member.header.size,
            crc32=member.info.CRC if self.options.checksum else None,
        )


def _member_key(archive: Archive, setting: str, name: str) -> str:
    """As in `numpy.load`, a name may be given with its suffix."""
    key = name if name in archive.infos else name.removesuffix(".npy")
    if key not in archive.infos:
        raise choice.missing(setting, name, archive.infos)
    return key


def _entry(header: npy_stream.Header) -> choice.Entry:
    return entry_of(header.shape, non_numeric(header.dtype))


def _has_dlio_layout(archive: Archive, shape: tuple[int, ...], path: str) -> bool:
    """Whether `y` is as long as the last axis of `x`. If the first axis fits too, the file's name decides."""
    if "y" not in archive.infos or len(shape) < 2 or archive.header("y").shape != shape[-1:]:
        return False
    return shape[0] != shape[-1] or has_dlio_name(path)
