"""What the features of a TFRecord's first record hold: which are the sample and its label, and of what type."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from ...storage.failures import BadFile
from .. import choice
from ..base import IMAGE_SPEC, Findings, SampleSpec
from ..image import is_image
from . import example

Features = Mapping[str, NDArray]

_IMAGE_NAMES = ("image/encoded", "image")
ARRAY_TYPES = re.compile(rb"int8|u?int(16|32|64)|float(16|32|64)")  # uint8 stays flat, like any other byte string
_UNDECODED = {
    "a GIF image": rb"GIF8[79]a",
    "a WebP image": rb"RIFF....WEBP",
    "a TIFF image": rb"II[*+]\0|MM\0[*+]",
    "a BMP image": rb"BM....\0\0\0\0",
    "a JPEG 2000 image": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "a JPEG XL image": rb"\0\0\0\x0cJXL ",
    "an AVIF, HEIF or MP4 file": rb"....ftyp",
    "an OpenEXR image": rb"v/1\x01",
    "a DICOM file": rb".{128}DICM",
    "an NPY file": rb"\x93NUMPY",
    "an HDF5 file": rb"\x89HDF",
    "a ZIP archive": rb"PK\x03\x04",
    "gzip data": rb"\x1f\x8b\x08[\0\x08]",
    "a serialized tensor": rb"\x08[\x01-\x17]\x12(\0[\x22\x2a\x32\x3a\x42]|.\x12[\x02-\x06]\x08)",
}
_HEAD_BYTES = 132
_LEAST_TEXT_BYTES = 16  # fewer random bytes could be printable by chance


def spec_of(key: str, record: memoryview, features: Features) -> SampleSpec:
    if f"{key}/dtype" in features and ARRAY_TYPES.fullmatch(name := features[f"{key}/dtype"].tobytes()):
        with suppress(BadFile):  # these features may describe something else, such as what an image decodes to
            array, _ = example.sample(record, key, array_dtype=np.dtype(name.decode()))
            # A one-axis array keeps its length, since the shape (None,) stands for a flat feature.
            return SampleSpec(array.dtype, array.shape if array.ndim == 1 else (None,) * array.ndim)
    return IMAGE_SPEC if _is_image(features[key]) else SampleSpec(features[key].dtype, (None,))


def choose_key(record: memoryview, features: Features, label_key: str | None) -> tuple[str, list[str]]:
    entries = {name: _entry(values) for name, values in features.items()}
    lists = {name: choice.Entry((), "a SequenceExample's feature list") for name in example.list_names(record)}
    images = [name for name, values in features.items() if _is_image(values)]
    named = [name for name in _IMAGE_NAMES if name in features and features[name].dtype == np.uint8]
    key, guesses = choice.choose_key(lists | entries, label_key, images or named[:1])
    spec = spec_of(key, record, features)
    if spec.dtype == np.uint8 and not spec.encoded and (content := _undecoded(key, features)):
        guesses.append(
            f"seems to have {content} in {key!r}, but only JPEG and PNG are decoded, so a sample is the bytes as flat "
            f"uint8. Convert the records, or set {choice.option('key', key)} to take the bytes."
        )
    return key, guesses


def choose_label(key: str, record: memoryview, features: Features) -> tuple[str | None, list[str]]:
    problems: dict[str, str | None]
    problems = dict.fromkeys(choice.label_like(key, example.list_names(record)), "is a SequenceExample's feature list")
    problems |= {name: _label_problem(features[name]) for name in choice.label_like(key, features)}
    return choice.choose_label(key, problems)


def note_labels(key: str, label_key: str | None, records: Iterable[memoryview], findings: Findings) -> None:
    """Notes the range of the labels in a file's first records, or that only later records have any."""
    labels = []
    with suppress(BadFile):  # damage is reported when the record is read
        for record in records:
            features = example.features(record)
            if label_key in features and not _label_problem(features[label_key]):
                labels.append(int(features[label_key][0]))
            elif label_key is None and any(choose_label(key, record, features)):
                findings.has_unused_labels = True
                findings.guesses.append(
                    "has labels in later records, but none in its first, so a sample gets its folder's label or -1. "
                    f"Give every record a label, or set {choice.NO_LABELS}."
                )
                return
    findings.label_range = (min(labels), max(labels)) if labels else None


def sample_bytes(key: str, records: Iterable[memoryview]) -> Iterator[bytes]:
    with suppress(BadFile):  # damage is reported when the record is read
        for record in records:
            yield example.sample(record, key)[0].tobytes()


def _label_problem(values: NDArray) -> str | None:
    if values.dtype != np.int64:
        held = "floats" if values.dtype == np.float32 else "bytes"
        return f"holds no integer, but {held if values.size else 'nothing'}"
    return None if values.size == 1 else f"holds {values.size:,} integers, not one"


def _entry(values: NDArray) -> choice.Entry:
    if not values.size or _is_text(values):
        return choice.Entry((), "text" if values.size else "empty", is_minor=True, is_text=True)
    return choice.Entry((1, values.size) if values.size > 1 else (), is_minor=values.size == 1)


def _is_image(values: NDArray) -> bool:
    return values.dtype == np.uint8 and is_image(values[:8].tobytes())


def _is_text(values: NDArray) -> bool:
    try:
        return values.dtype == np.uint8 and "".join(values.tobytes().decode().split()).isprintable()
    except UnicodeDecodeError:
        return False


def _undecoded(key: str, features: Features) -> str | None:
    """What a byte string seems to hold, unless that is plain uint8 values."""
    data = features[key]
    head = data[:_HEAD_BYTES].tobytes()
    for content, signature in _UNDECODED.items():
        if re.match(signature, head, re.DOTALL):
            return content
    for name, values in features.items():
        if name.endswith("dtype") and _is_text(values) and (dtype := values.tobytes().decode()) != "uint8":
            return f"{dtype} values"
    is_varied = len(set(head)) > 4  # a flat grey may be printable too
    return "text" if data.size >= _LEAST_TEXT_BYTES and is_varied and _is_text(data) else None
