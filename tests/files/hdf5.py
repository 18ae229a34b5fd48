"""HDF5 files of every storage layout."""

import zlib
from functools import partial

import h5py
import numpy as np

from .values import Expected, numbers, samples_of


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
    return Expected(folder / "run_master.h5", samples_of(np.concatenate(parts)))


def hdf5_virtual_master(folder):
    """The folder also holds the three data files."""
    parts = _data_files(folder, "data")
    layout, first = h5py.VirtualLayout((sum(map(len, parts)), 4, 5), "u4"), 0
    for number, part in enumerate(parts, 1):
        layout[first : first + len(part)] = h5py.VirtualSource(f"run_data_{number:06}.h5", "data", part.shape)
        first += len(part)
    with h5py.File(folder / "run_master.h5", "w") as master:
        master.create_virtual_dataset("frames", layout)
    return Expected(folder / "run_master.h5", samples_of(np.concatenate(parts)))


def hdf5_with_steps(folder, steps, **settings):
    return hdf5_file(folder, dcpl=_creation(*steps), **settings)


def hdf5_plugin(folder, name, by_library=False, **settings):
    import hdf5plugin

    def fill(dataset, values):  # HDF5 would leave out a filter that gains nothing
        dataset[...] = values % 4

    plugin = getattr(hdf5plugin, name)(**settings)
    return hdf5_file(folder, (3, 23, 23), by_library=by_library, fill=fill, chunks=(1, 23, 23), **plugin)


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
    "hdf5_lzf": partial(hdf5_file, chunks=(2, 5, 6), compression="lzf"),
    "hdf5_szip": partial(hdf5_file, by_library=True, chunks=(2, 5, 6), compression="szip"),
    "hdf5_scaleoffset": partial(hdf5_file, by_library=True, chunks=(2, 5, 6), scaleoffset=2, dtype="f4"),
    "hdf5_bitshuffle": partial(hdf5_plugin, name="Bitshuffle"),
    "hdf5_bitshuffle_zstd": partial(hdf5_plugin, name="Bitshuffle", cname="zstd", nelems=64),
    "hdf5_bitshuffle_alone": partial(hdf5_plugin, name="Bitshuffle", cname="none", nelems=256),
    "hdf5_lz4": partial(hdf5_plugin, name="LZ4", nbytes=1000),
    "hdf5_zstd": partial(hdf5_plugin, name="Zstd"),
    "hdf5_blosc": partial(hdf5_plugin, name="Blosc"),
    "hdf5_blosc2": partial(hdf5_plugin, name="Blosc2", by_library=True),
    "hdf5_compact": partial(hdf5_with_steps, steps=[("layout", h5py.h5d.COMPACT)], by_library=True),
    "hdf5_array_elements": partial(hdf5_file, shape=(7, 2), dtype=np.dtype(("u4", (3,))), by_library=True),
    "hdf5_odd_precision": hdf5_odd_precision,
    "hdf5_odd_precision_chunked": partial(hdf5_odd_precision, chunks=(2, 4)),
    "hdf5_external_storage": hdf5_external_storage,
    "hdf5_eiger_master": hdf5_eiger_master,
    "hdf5_virtual_master": hdf5_virtual_master,
}
