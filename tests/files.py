"""Awkward files of every format, made without our writers, with the values that they must give.

Each builder takes an empty folder and returns an `Expected`. `BUILDERS` has them all by name.
"""

import gzip
import io
import struct
import zipfile
import zlib
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from PIL import Image


@dataclass
class Expected:
    path: Path
    samples: list  # arrays, in native byte order; RGB pixels for images
    labels: list | None = None  # those inside the file
    options: dict = field(default_factory=dict)  # key, label_key and sample_axis, where they must be given
    by_library: bool = False  # the engine cannot read it by itself
    jpeg: bool = False  # decoders may differ slightly


def numbers(shape, dtype="u4", seed=0):
    """Random values over the whole range of an integer type."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype.newbyteorder("="), endpoint=True), dtype)
    values = np.asarray(rng.normal(size=shape))
    return np.asarray({"b": values > 0, "f": values, "c": values + 1j * values**2}[dtype.kind], dtype)


def samples_of(array, axis=0):
    array = np.asarray(array, array.dtype.newbyteorder("="))
    return [array] if axis is None or not array.ndim else [np.array(one) for one in np.moveaxis(array, axis, 0)]


# Images

_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
PNG_KINDS = {"grey": (0, 1), "rgb": (2, 3), "palette": (3, 1), "grey_alpha": (4, 2), "rgba": (6, 4)}
PNG_DEPTHS = {"grey": (1, 2, 4, 8, 16), "palette": (1, 2, 4, 8), "rgb": (8, 16), "grey_alpha": (8, 16), "rgba": (8, 16)}


def png_chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_bytes(width, height, bits, colour, stream, interlaced=False, extra=b""):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, interlaced))
    pixels = png_chunk(b"IDAT", stream[:5]) + png_chunk(b"IDAT", stream[5:])
    return b"\x89PNG\r\n\x1a\n" + header + extra + pixels + png_chunk(b"IEND")


def _png_rows(values, bits):
    """With each of the five row filters in turn."""
    if not values.size:
        return b""
    height, _, channels = values.shape
    planes = (values[..., np.newaxis] >> np.arange(bits)[::-1]) & 1
    rows = np.packbits(planes.reshape(height, -1).astype(np.uint8), axis=1).astype(int)
    step = max(bits * channels // 8, 1)
    padded = np.pad(rows, ((1, 0), (step, 0)))
    left, above, corner = padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]
    near = np.stack([left, above, corner])
    paeth = np.choose(abs(left + above - corner - near).argmin(axis=0), near)
    guesses = [0 * rows, left, above, (left + above) // 2, paeth]
    return b"".join(bytes([y % 5, *((rows[y] - guesses[y % 5][y]) % 256)]) for y in range(height))


def png_file(folder, kind, bits, interlaced=False, size=(11, 13), name="image.png"):
    colour, channels = PNG_KINDS[kind]
    rng = np.random.default_rng(bits)
    values = rng.integers(0, 1 << bits, (*size, channels))
    passes = _ADAM7 if interlaced else ((0, 0, 1, 1),)
    rows = b"".join(_png_rows(values[top::down, left::across], bits) for left, top, across, down in passes)
    if kind == "palette":
        palette = rng.integers(0, 256, (1 << bits, 3), np.uint8)
        extra, rgb = png_chunk(b"PLTE", palette.tobytes()) + png_chunk(b"tRNS", b"\0\x80"), palette[values[..., 0]]
    else:
        extra = png_chunk(b"tRNS", values[0, 0].astype(">u2").tobytes()) if channels % 2 else b""
        scaled = values >> 8 if bits == 16 else values * 255 // ((1 << bits) - 1)
        rgb = scaled[..., [0, 1, 2] if channels > 2 else [0, 0, 0]].astype(np.uint8)
    (folder / name).write_bytes(png_bytes(size[1], size[0], bits, colour, zlib.compress(rows), interlaced, extra))
    return Expected(folder / name, [rgb])


def encoded_image(format="JPEG", mode="RGB", size=(24, 40), seed=0, **save):
    """The file's bytes, and its pixels."""
    coarse = Image.fromarray(numbers((3, 4, 3), "u1", seed))
    file = io.BytesIO()
    coarse.resize(size[::-1], Image.Resampling.BICUBIC).convert(mode).save(file, format, **save)
    return file.getvalue(), np.asarray(Image.open(file).convert("RGB"))


def jpeg_file(folder, name="image.jpg", trailer=b"", **settings):
    data, pixels = encoded_image(**settings)
    (folder / name).write_bytes(data + trailer)
    return Expected(folder / name, [pixels], jpeg=True)


def jpeg_turned_by_exif(folder):
    exif = Image.Exif()
    exif[0x0112] = 6
    return jpeg_file(folder, exif=exif)


IMAGES = {
    **{
        f"png_{kind}_{bits}{'_interlaced' * interlaced}": partial(png_file, kind=kind, bits=bits, interlaced=interlaced)
        for kind, depths in PNG_DEPTHS.items()
        for bits in depths
        for interlaced in (False, True)
    },
    "png_one_pixel_interlaced": partial(png_file, kind="rgb", bits=8, interlaced=True, size=(1, 1)),
    "png_named_jpeg": partial(png_file, kind="rgb", bits=8, name="image.JPEG"),
    "jpeg_420": jpeg_file,
    "jpeg_444": partial(jpeg_file, subsampling=0),
    "jpeg_grey": partial(jpeg_file, mode="L"),
    "jpeg_cmyk": partial(jpeg_file, mode="CMYK"),
    "jpeg_progressive": partial(jpeg_file, progressive=True),
    "jpeg_restarts": partial(jpeg_file, restart_marker_rows=1),
    "jpeg_trailing_bytes": partial(jpeg_file, trailer=b"\0\xff\xd8 more"),
    "jpeg_named_png": partial(jpeg_file, name="image.png"),
    "jpeg_exif": jpeg_turned_by_exif,
}


# NPY and NPZ


def npy_file(folder, shape=(7, 5, 3), dtype="u4", order="C", axis="auto", version=None):
    array = np.asarray(numbers(shape, dtype), order=order)
    with open(folder / "array.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    return Expected(folder / "array.npy", samples_of(array, 0 if axis == "auto" else axis), None, {"sample_axis": axis})


def npz_file(folder, shape=(7, 5, 3), dtype="u4", order="C", axis="auto", save=np.savez):
    array = np.asarray(numbers(shape, dtype), order=order)
    samples = samples_of(array, 0 if axis == "auto" else axis)
    labels = np.arange(len(samples), dtype=">i2") * 3 - 1
    save(folder / "arrays.npz", names=np.array(["a", "b"]), labels=labels, volume=array, version=2)
    return Expected(folder / "arrays.npz", samples, labels.tolist(), {"sample_axis": axis})


def save_zip64(path, **arrays):
    """With the 64-bit sizes, offsets and end record of an archive past 4 GiB."""
    limit, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, 0
    try:
        np.savez(path, **arrays)
    finally:
        zipfile.ZIP64_LIMIT = limit


def save_streamed(path, **arrays):
    """As into a pipe: sizes and CRCs follow the members. The archive also has a comment."""

    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError("not seekable")

    pipe = Pipe()
    with zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = b"streamed"
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    path.write_bytes(pipe.getvalue())


def dlio_array_file(folder, suffix, shape=(6, 6, 6)):
    array, path = numbers(shape, "u1"), folder / f"img_0_of_1.{suffix}"
    if suffix == "npy":
        np.save(path, array)
        return Expected(path, samples_of(array, -1))
    np.savez(path, x=array, y=np.arange(shape[-1]))
    return Expected(path, samples_of(array, -1), list(range(shape[-1])))


_ARRAY_KINDS = {
    "plain": {},
    "big_endian": {"dtype": ">u4"},
    "fortran": {"order": "F"},
    "fortran_last_axis": {"order": "F", "axis": -1, "dtype": ">f8"},
    "fortran_whole": {"order": "F", "axis": None},
    "last_axis": {"axis": -1, "dtype": "i2"},
    "middle_axis": {"axis": 1, "dtype": "f2"},
    "whole": {"axis": None},
    "one_sample": {"shape": (1, 5, 3)},
    "scalars": {"shape": (9,), "dtype": "u8"},
    "bool": {"dtype": "?"},
    "complex": {"dtype": ">c8"},
}
ARRAYS = {
    **{f"npy_{name}": partial(npy_file, **kind) for name, kind in _ARRAY_KINDS.items()},
    **{f"npz_{name}": partial(npz_file, **kind) for name, kind in _ARRAY_KINDS.items()},
    **{f"npz_deflated_{n}": partial(npz_file, save=np.savez_compressed, **kind) for n, kind in _ARRAY_KINDS.items()},
    "npy_no_axes": partial(npy_file, shape=()),
    "npy_version_2": partial(npy_file, version=(2, 0)),
    "npy_version_3": partial(npy_file, version=(3, 0)),
    "npy_dlio": partial(dlio_array_file, suffix="npy"),
    "npz_dlio": partial(dlio_array_file, suffix="npz"),
    "npz_dlio_one_sample": partial(dlio_array_file, suffix="npz", shape=(6, 5, 1)),
    "npz_zip64": partial(npz_file, save=save_zip64),
    "npz_streamed": partial(npz_file, save=save_streamed),
}


# HDF5


def hdf5_file(folder, shape=(7, 5, 6), dtype="u4", axis="auto", by_library=False, file=None, fill=None, **storage):
    """`fill(dataset, values)` writes in place of a plain assignment. h5py's reading gives the expected values."""
    path = folder / "data.h5"
    with h5py.File(path, "w", **(file or {})) as output:
        dataset = output.create_dataset("group/frames", shape, dtype, **storage)
        values = numbers(dataset.shape + dataset.dtype.shape, dataset.dtype.base)
        fill(dataset, values) if fill else dataset.__setitem__(..., values)
    with h5py.File(path, "a") as output:
        samples = samples_of(output["group/frames"][...], 0 if axis == "auto" else axis)
        output["labels"] = labels = np.arange(len(samples), dtype="u1")[::-1]
        output["note"] = "not a sample"
    return Expected(path, samples, labels.tolist(), {"sample_axis": axis}, by_library)


def _creation(*steps):
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    for name, *arguments in steps:
        getattr(settings, f"set_{name}")(*arguments)
    return settings


def _write_some(dataset, values):
    dataset[2:4, :3] = values[2:4, :3]


def _skip_filters(dataset, values):
    dataset[...] = values
    dataset.id.write_direct_chunk((1, 0, 0), values[1].tobytes(), filter_mask=0b11)
    dataset.id.write_direct_chunk((2, 0, 0), zlib.compress(values[2].tobytes()), filter_mask=0b01)


def _shrink(dataset, values):
    dataset[...] = values
    dataset.resize((5, 4, 6))


def hdf5_odd_precision(folder, **storage):
    stored = h5py.h5t.STD_I32BE.copy()
    stored.set_precision(17)
    stored.set_offset(3)
    values = numbers((6, 4), "i2").astype("i4")
    with h5py.File(folder / "data.h5", "w") as output:
        stored.commit(output.id, b"type")
        output.create_dataset("data", data=values, dtype=output["type"], **storage)
    return Expected(folder / "data.h5", samples_of(values), by_library=True)


def hdf5_external_storage(folder):
    return hdf5_file(folder, by_library=True, external=[(str(folder / "frames.raw"), 16, h5py.h5f.UNLIMITED)])


def _data_files(folder, key):
    parts = [numbers((count, 4, 5), seed=count) for count in (3, 1, 4)]
    for number, part in enumerate(parts, 1):
        with h5py.File(folder / f"run_data_{number:06}.h5", "w") as output:
            output.create_dataset(key, data=part, chunks=(1, 4, 5), compression="gzip")
    return parts


def hdf5_eiger_master(folder):
    """The folder also holds the three data files."""
    parts = _data_files(folder, "entry/data/data")
    with h5py.File(folder / "run_master.h5", "w") as master:
        master["entry/instrument/detector/pixel_mask"] = numbers((4, 5))
        for number in range(1, len(parts) + 1):
            master[f"entry/data/data_{number:06}"] = h5py.ExternalLink(f"run_data_{number:06}.h5", "entry/data/data")
    return Expected(folder / "run_master.h5", samples_of(np.concatenate(parts)), by_library=True)


def hdf5_virtual_master(folder):
    """The folder also holds the three data files."""
    parts = _data_files(folder, "data")
    layout, first = h5py.VirtualLayout((sum(map(len, parts)), 4, 5), "u4"), 0
    for number, part in enumerate(parts, 1):
        layout[first : first + len(part)] = h5py.VirtualSource(f"run_data_{number:06}.h5", "data", part.shape)
        first += len(part)
    with h5py.File(folder / "run_master.h5", "w") as master:
        master.create_virtual_dataset("frames", layout)
    return Expected(folder / "run_master.h5", samples_of(np.concatenate(parts)), by_library=True)


def hdf5_with_steps(folder, steps, **settings):
    return hdf5_file(folder, dcpl=_creation(*steps), **settings)


def hdf5_bitshuffle(folder):
    import hdf5plugin

    return hdf5_file(folder, by_library=True, chunks=(1, 5, 6), **hdf5plugin.Bitshuffle())


_GZIP = {"compression": "gzip", "shuffle": True}
_LATEST = {"libver": "latest"}
HDF5 = {
    "hdf5_contiguous": hdf5_file,
    "hdf5_contiguous_big_endian": partial(hdf5_file, dtype=">u4"),
    "hdf5_contiguous_last_axis": partial(hdf5_file, axis=-1),
    "hdf5_contiguous_unwritten": partial(hdf5_file, fill=lambda *_: None, fillvalue=7, dtype=">i2"),
    "hdf5_whole": partial(hdf5_file, axis=None, chunks=(2, 2, 4), **_GZIP),
    "hdf5_no_axes": partial(hdf5_file, shape=(), dtype="f8"),
    "hdf5_chunked": partial(hdf5_file, chunks=(2, 5, 6)),
    "hdf5_gzip": partial(hdf5_file, chunks=(1, 5, 6), compression="gzip", dtype="u1"),
    "hdf5_shuffle_gzip": partial(hdf5_file, chunks=(1, 5, 6), **_GZIP),
    "hdf5_shuffle_only": partial(hdf5_file, chunks=(1, 5, 3), shuffle=True, dtype="f2"),
    "hdf5_edge_chunks": partial(hdf5_file, chunks=(3, 2, 4), dtype=">i8", **_GZIP),
    "hdf5_middle_axis": partial(hdf5_file, chunks=(3, 2, 4), axis=1, **_GZIP),
    "hdf5_scalars": partial(hdf5_file, shape=(50,), chunks=(16,), **_GZIP),
    "hdf5_fletcher32": partial(hdf5_file, chunks=(2, 3, 3), fletcher32=True, **_GZIP),
    "hdf5_fletcher32_first": partial(
        hdf5_with_steps, steps=[("chunk", (2, 5, 6)), ("fletcher32",), ("shuffle",), ("deflate", 1)], dtype="f8"
    ),
    "hdf5_skipped_filters": partial(hdf5_file, chunks=(1, 5, 6), fill=_skip_filters, **_GZIP),
    "hdf5_unwritten_chunks": partial(hdf5_file, chunks=(2, 2, 6), fill=_write_some, fillvalue=9, dtype=">u4", **_GZIP),
    "hdf5_user_block": partial(hdf5_file, file={"userblock_size": 512}),
    "hdf5_user_block_chunked": partial(hdf5_file, file={"userblock_size": 1024}, chunks=(2, 5, 6), **_GZIP),
    "hdf5_shrunk": partial(hdf5_file, chunks=(2, 2, 6), fill=_shrink, **_GZIP),
    "hdf5_single_chunk": partial(hdf5_file, file=_LATEST, chunks=(7, 5, 6), **_GZIP),
    "hdf5_fixed_array": partial(hdf5_file, file=_LATEST, chunks=(2, 2, 4), maxshape=(9, 9, 9), **_GZIP),
    "hdf5_growing": partial(hdf5_file, file=_LATEST, chunks=(2, 2, 4), maxshape=(None, 5, 6), **_GZIP),
    "hdf5_growing_inner_axis": partial(hdf5_file, chunks=(2, 2, 4), maxshape=(7, None, 6), **_GZIP),
    "hdf5_growing_inner_axis_latest": partial(
        hdf5_file, by_library=True, file=_LATEST, chunks=(2, 2, 4), maxshape=(7, None, 6), **_GZIP
    ),
    "hdf5_growing_two_axes": partial(hdf5_file, file=_LATEST, chunks=(2, 2, 4), maxshape=(None, None, 6), **_GZIP),
    "hdf5_bool": partial(hdf5_file, dtype="?", chunks=(2, 5, 6), **_GZIP),
    "hdf5_enum": partial(hdf5_file, dtype=h5py.enum_dtype({"off": 0, "on": 1}, ">i2")),
    "hdf5_complex": partial(hdf5_file, dtype="c16", chunks=(2, 5, 6), **_GZIP),
    "hdf5_lzf": partial(hdf5_file, by_library=True, chunks=(2, 5, 6), compression="lzf"),
    "hdf5_szip": partial(hdf5_file, by_library=True, chunks=(2, 5, 6), compression="szip"),
    "hdf5_scaleoffset": partial(hdf5_file, by_library=True, chunks=(2, 5, 6), scaleoffset=2, dtype="f4"),
    "hdf5_bitshuffle": hdf5_bitshuffle,
    "hdf5_compact": partial(hdf5_with_steps, steps=[("layout", h5py.h5d.COMPACT)], by_library=True),
    "hdf5_array_elements": partial(hdf5_file, shape=(7, 2), dtype=np.dtype(("u4", (3,))), by_library=True),
    "hdf5_odd_precision": hdf5_odd_precision,
    "hdf5_odd_precision_chunked": partial(hdf5_odd_precision, chunks=(2, 4)),
    "hdf5_external_storage": hdf5_external_storage,
    "hdf5_eiger_master": hdf5_eiger_master,
    "hdf5_virtual_master": hdf5_virtual_master,
}


# TFRecord


def _crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


_CRC32C_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def masked_crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC32C_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(record):
    length = struct.pack("<Q", len(record))
    return length + masked_crc32c(length) + record + masked_crc32c(record)


def _varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _field(number, body):
    return _varint(number << 3 | 2) + _varint(len(body)) + body


def example(features, packed=True):
    """A tf.train.Example of byte strings, lists of them, and integer or float arrays."""
    entries = b""
    for name, value in features.items():
        array = np.atleast_1d(value)
        if array.dtype.kind == "S":
            feature = _field(1, b"".join(_field(1, one) for one in ([value] if isinstance(value, bytes) else value)))
        else:
            floats = array.dtype.kind == "f"
            number, tag = (2, b"\x0d") if floats else (3, b"\x08")
            codes = [struct.pack("<f", one) if floats else _varint(one) for one in array.tolist()]
            feature = _field(number, _field(1, b"".join(codes)) if packed else b"".join(tag + code for code in codes))
        entries += _field(1, _field(1, name.encode()) + _field(2, feature))
    return _field(1, entries)


def write_records(path, records, compress=False, packed=True):
    data = b"".join(frame(example(features, packed)) for features in records)
    path.write_bytes(gzip.compress(data, mtime=0) if compress else data)
    return path


def tfrecord_of_images(folder, name="train-00000-of-00001", format="JPEG", count=5, compress=False):
    images = [encoded_image(format, seed=seed) for seed in range(count)]
    labels = [200 * number + 1 for number in range(count)]
    beside = {"image/height": 24, "image/filename": b"a.jpg", "image/object/bbox/xmin": [0.1, 0.2]}
    records = [
        {**beside, "image/encoded": data, "image/class/label": label, "image/object/bbox/label": 7}
        for (data, _), label in zip(images, labels, strict=True)
    ]
    path = write_records(folder / name, records, compress)
    return Expected(path, [pixels for _, pixels in images], labels, by_library=compress, jpeg=format == "JPEG")


def tfrecord_of_dlio(folder, count=6):
    samples = samples_of(numbers((count, 300), "u1"))
    records = [{"image": sample.tobytes(), "size": sample.size} for sample in samples]
    return Expected(write_records(folder / "img_0_of_1.tfrecord", records), samples)


def tfrecord_of_numbers(folder, dtype, packed=True):
    samples = samples_of(numbers((6, 9), dtype))
    records = [{"id": b"row", "values": sample, "label": -number} for number, sample in enumerate(samples)]
    path = write_records(folder / "numbers.tfrecords", records, packed=packed)
    return Expected(path, samples, [-number for number in range(6)])


TFRECORDS = {
    "tfrecord_imagenet": tfrecord_of_images,
    "tfrecord_png": partial(tfrecord_of_images, name="images.tfrecord", format="PNG"),
    "tfrecord_one_record": partial(tfrecord_of_images, format="PNG", count=1),
    "tfrecord_gzip": partial(tfrecord_of_images, name="images.tfrecord.gz", format="PNG", compress=True),
    "tfrecord_gzip_unmarked": partial(tfrecord_of_images, format="PNG", compress=True, count=1),
    "tfrecord_dlio": tfrecord_of_dlio,
    "tfrecord_floats": partial(tfrecord_of_numbers, dtype="f4"),
    "tfrecord_integers": partial(tfrecord_of_numbers, dtype="i8"),
    "tfrecord_floats_unpacked": partial(tfrecord_of_numbers, dtype="f4", packed=False),
    "tfrecord_integers_unpacked": partial(tfrecord_of_numbers, dtype="i8", packed=False),
}

BUILDERS = IMAGES | ARRAYS | HDF5 | TFRECORDS
