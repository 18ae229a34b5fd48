"""NPY and NPZ files."""

import io
import zipfile
from functools import partial

import numpy as np

from .values import Expected, numbers, samples_of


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
