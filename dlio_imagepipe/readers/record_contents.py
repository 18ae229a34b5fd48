"""What the features of a TFRecord's first record hold: which are the sample and its label, and of what type."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from ..core.limits import MAX_AXES
from ..storage.failures import BadFile
from . import choice, example
from .base import IMAGE_SPEC, Findings, SampleSpec
from .example import Feature, Kind
from .image import is_image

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


def spec_of(key: str, features: Mapping[str, Feature]) -> SampleSpec:
    dtype, shape = features.get(f"{key}/dtype"), features.get(f"{key}/shape")
    feature = features[key]
    if feature.kind == Kind.BYTES and dtype and shape and ARRAY_TYPES.fullmatch(name := b"".join(dtype.parts)):
        try:
            array = shaped(key, feature.values(), np.dtype(name.decode()), dtype, shape)
        except BadFile:  # these features describe something else, such as what an image decodes to
            pass
        else:
            # A single open side would mean a flat feature: see `TfRecordReader.holds_arrays`.
            return SampleSpec(array.dtype, array.shape if array.ndim == 1 else (None,) * array.ndim)
    return IMAGE_SPEC if _is_image(feature) else SampleSpec(feature.values().dtype, (None,))


def shaped(key: str, elements: NDArray, dtype: np.dtype, stored_dtype: Feature, stored_shape: Feature) -> NDArray:
    """The array of `dtype` that a byte string holds."""
    if elements.dtype != np.uint8 or b"".join(stored_dtype.parts) != dtype.name.encode():
        raise BadFile(f"has a record whose {key!r} is not {dtype}, as the first record's is. Store all with one type.")
    shape = stored_shape.values().tolist() if stored_shape.kind == Kind.INT64 else []
    if not 0 < len(shape) <= MAX_AXES or min(shape) < 1 or math.prod(shape) * dtype.itemsize != elements.size:
        raise BadFile(f"has a record whose {key!r} has {elements.size:,} bytes, which do not fill the shape {shape}.")
    return elements.view(dtype).reshape(shape)


def choose_key(record: memoryview, features: Mapping[str, Feature], label_key: str | None) -> tuple[str, list[str]]:
    entries = {name: _entry(feature) for name, feature in features.items()}
    lists = {name: choice.Entry((), "a SequenceExample's feature list") for name in example.list_names(record)}
    images = [name for name, feature in features.items() if _is_image(feature)]
    named = [name for name in _IMAGE_NAMES if name in features and features[name].kind == Kind.BYTES]
    key, guesses = choice.choose_key(lists | entries, label_key, images or named[:1])
    spec = spec_of(key, features)
    if spec.dtype == np.uint8 and not spec.encoded and (content := _undecoded(key, features)):
        guesses.append(
            f"seems to have {content} in {key!r}, but only JPEG and PNG are decoded, so a sample is the bytes as flat "
            f"uint8. Convert the records, or set {choice.option('key', key)} to take the bytes."
        )
    return key, guesses


def choose_label(key: str, record: memoryview, features: Mapping[str, Feature]) -> tuple[str | None, list[str]]:
    problems: dict[str, str | None]
    problems = dict.fromkeys(choice.label_like(key, example.list_names(record)), "is a SequenceExample's feature list")
    problems |= {name: label_problem(features[name]) for name in choice.label_like(key, features)}
    return choice.choose_label(key, problems)


def note_labels(key: str, label_key: str | None, label: int, later: Iterable[memoryview], findings: Findings) -> None:
    """The labels of the `later` records, against the first one's `label_key` and `label`."""
    labels = [label]
    with suppress(BadFile):  # damage is reported when the record is read
        for record in later:
            features = example.features(record)
            if label_key in features and not label_problem(feature := Feature.parse(features[label_key])):
                labels.append(int(feature.values()[0]))
            elif label_key is None and any(choose_label(key, record, parsed(features))):
                findings.has_unused_labels = True
                findings.guesses.append(
                    "has labels in later records, but none in its first, so a sample gets its folder's label or -1. "
                    f"Give every record a label, or set {choice.NO_LABELS}."
                )
                return
    findings.label_range = (min(labels), max(labels)) if label_key else None


def strings(key: str, records: Iterable[memoryview]) -> Iterator[bytes]:
    with suppress(BadFile, KeyError):  # reported when the record is read
        for record in records:
            yield b"".join(Feature.parse(example.features(record)[key]).parts)


def parsed(features: Mapping[str, memoryview]) -> dict[str, Feature]:
    return {name: Feature.parse(message) for name, message in features.items()}


def label_problem(feature: Feature) -> str | None:
    if feature.kind != Kind.INT64:
        return "holds no integer, but " + {Kind.BYTES: "bytes", Kind.FLOAT: "floats"}.get(feature.kind, "nothing")
    count = feature.values().size
    return None if count == 1 else f"holds {count:,} integers, not one"


def _entry(feature: Feature) -> choice.Entry:
    size = feature.values().size
    if not size or _is_text(feature):
        return choice.Entry((), "text" if size else "empty", is_minor=True, is_text=True)
    return choice.Entry((1, size) if size > 1 else (), is_minor=size == 1)


def _is_image(feature: Feature) -> bool:
    return feature.kind == Kind.BYTES and bool(feature.parts) and is_image(bytes(feature.parts[0][:8]))


def _is_text(feature: Feature) -> bool:
    if feature.kind != Kind.BYTES:
        return False
    try:
        return "".join(b"".join(feature.parts).decode().split()).isprintable()
    except UnicodeDecodeError:
        return False


def _undecoded(key: str, features: Mapping[str, Feature]) -> str | None:
    """What a byte string seems to hold, unless that is plain uint8 values."""
    data = features[key].values()
    head = data[:_HEAD_BYTES].tobytes()
    for content, signature in _UNDECODED.items():
        if re.match(signature, head, re.DOTALL):
            return content
    for name, feature in features.items():
        if name.endswith("dtype") and _is_text(feature) and (dtype := b"".join(feature.parts).decode()) != "uint8":
            return f"{dtype} values"
    is_varied = len(set(head)) > 4  # a flat grey may be printable too
    return "text" if data.size >= _LEAST_TEXT_BYTES and is_varied and _is_text(features[key]) else None
