"""Inputs for the fuzzer to start from, in the forms of native/fuzz/fuzz.h. `seeds.py FOLDER` writes them."""

import dataclasses
import gzip
import io
import itertools
import struct
import sys
import tempfile
import zlib
from pathlib import Path

import files
import h5py
import numpy as np
import tifffile

from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.index.layouts import Layouts
from dlio_imagepipe.readers.base import ReadOptions
from dlio_imagepipe.readers.layout import (
    ArrayLayout,
    Framing,
    GroupLayout,
    GzipRecordLayout,
    LinkedArray,
    LinkedLayout,
    LinkedPart,
    OpaqueLayout,
    RecordLayout,
)

TARGETS = ("npy", "npz", "hdf5", "tiff", "tfrecord", "parquet", "csv", "chunks", "png", "jpeg", "index")

CHECKSUM, LABEL, SHORTCUT, FIRST_AXIS, LAST_AXIS, FRAMED = 1, 2, 4, 8, 16, 32
REPAIR_CHECKSUMS, DEFLATE_ROWS, BARE_STREAM, INSTRUCTION_SET = 1, 2, 4, 8
CROP = bytes([1, 2, 3, 4])


_GROUPS = GroupLayout([1, 3, 2], [[(4, 8), (20, 4)], [(24, 8)], [(40, 9)]], 1 << 20)


def counted(words):
    return bytes([len(words)]) + np.asarray(words, np.int64).tobytes()


def index_input(layouts, switches=7, first_ids=None):
    packed = Layouts.packed([layout.count for layout in layouts], [layout.words() for layout in layouts])
    patch_starts, patches = ([], b"") if packed.patches is None else (packed.patch_starts, packed.patches.tobytes())
    first_ids = packed.first_ids if first_ids is None else first_ids
    lists = b"".join(map(counted, [first_ids, packed.starts, packed.words, patch_starts, range(len(layouts) + 1)]))
    return bytes([len(layouts), 0, 2, 1, 5, 4, switches]) + lists + bytes([len(patches)]) + patches + b"abcdefgh"


def _built(builders):
    for builder in builders:
        with tempfile.TemporaryDirectory() as folder:
            yield builder(Path(folder))


def _arrays():
    return [
        files.numbers((3, 4, 1), "u1"),
        files.numbers((1, 5), ">u4"),
        np.asfortranarray(files.numbers((2, 3, 1), "f2")),
        files.numbers((), ">c8"),
        files.numbers((1, 0), "?"),
    ]


def npy():
    for array, version in itertools.product(_arrays(), [(1, 0), (2, 0)]):
        file = io.BytesIO()
        np.lib.format.write_array(file, array, version)
        yield bytes([SHORTCUT * (version == (1, 0))]) + file.getvalue()


def npz():
    savers = np.savez, np.savez_compressed, files.arrays.save_zip64, files.arrays.save_streamed
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "seed.npz")
        for array, save, checksum in itertools.product(_arrays(), savers, [0, CHECKSUM]):
            save(path, y=np.ones(1, array.dtype if array.dtype.kind != "c" else "f8"), x=array)
            yield bytes([LABEL | SHORTCUT | checksum]) + path.read_bytes()


def hdf5():
    storages = [{}, {"chunks": (1, 2)}, {"chunks": (1, 5), "compression": "gzip", "shuffle": True, "fletcher32": True}]
    for libver, storage, dtype in itertools.product(["earliest", "v108", "latest"], storages, [">u2", "f4"]):
        with h5py.File(stored := io.BytesIO(), "w", libver=libver, meta_block_size=0) as file:
            file.create_dataset("x", data=files.numbers((1, 5), dtype), **storage).attrs["note"] = bytes(range(1, 99))
            file["y"] = [7]
        yield bytes([LABEL | SHORTCUT | FIRST_AXIS]) + stored.getvalue()


def parquet():
    import pyarrow as pa
    import pyarrow.parquet as pq

    for dictionary in (False, True):
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table({"x": [[1.5], []], "y": ["a", None]}), sink, 1, use_dictionary=dictionary)
        stored = sink.getvalue().to_pybytes()
        yield stored[-8 - int.from_bytes(stored[-8:-4], "little") : -8]


def csv():
    for row in (b"7", b"0,255,31\n", b"-0,0.5,-12.250,3.\r\n\n", b"999999999999999,0.00000000000001,1234567.12345678"):
        yield b"\0" + row


def tiff():
    pieces, forms = [{"rowsperstrip": 2}, {"tile": (16, 16)}], [{}, {"bigtiff": True, "byteorder": ">"}]
    pages = [files.numbers((5, 7), "u2"), files.numbers((5, 7, 3), "u1") % 3, files.numbers((5, 7), "f4")]
    for page, piece, form, codec in itertools.product(pages, pieces, forms, [None, "zlib", "zstd", "lzw", "packbits"]):
        predictor = codec in ("zlib", "lzw")
        tifffile.imwrite(stored := io.BytesIO(), page, compression=codec, predictor=predictor, **piece, **form)
        yield bytes([SHORTCUT]) + stored.getvalue()


def tfrecord():
    for value, packed in itertools.product([b"bytes", [0.5, 2.0], [-1, 300]], [True, False]):
        record = files.example({"name": [b"a", b"b"], "x": value, "y": 7}, packed)
        yield bytes([LABEL]) + record
        yield bytes([LABEL | CHECKSUM | FRAMED]) + files.frame(record)
        yield bytes([LABEL | CHECKSUM | FRAMED]) + gzip.compress(files.frame(record), mtime=0)


def _chunks_alone(layout, file):
    """Most mutations would fall on the file's own metadata, which the engine never reads."""
    table = layout.chunks.reshape(-1, 3).copy()
    stored = b"".join(file[offset : offset + size] for offset, size, _ in table)
    table[:, 0] = np.cumsum(table[:, 1]) - table[:, 1]
    return dataclasses.replace(layout, chunks=table).words(), stored


def chunks():
    for expected in _built([*files.HDF5.values(), *files.ARRAYS.values()]):
        if expected.by_library:
            continue
        reader = open_index(expected.path, options=ReadOptions(**expected.options), cache=False).reader
        if not isinstance(layout := reader.describe(str(expected.path)).layout, ArrayLayout):
            continue
        words, stored = _chunks_alone(layout, expected.path.read_bytes())
        if len(words) < 256:
            first = len(expected.samples) // 3
            count = min(len(expected.samples) - first, 3)
            yield bytes([first, count - 1, SHORTCUT]) + counted(words) + stored
    frame = files.frame(files.example({"x": [1, 2]}))
    framed = RecordLayout(np.arange(3) * len(frame), framing=Framing.TFRECORD)
    yield bytes([0, 1, 0]) + counted(framed.words()) + frame * 2
    for count in (1, 2):
        words = GzipRecordLayout(framed.offsets).words()
        yield bytes([0, count - 1, 0]) + counted(words) + gzip.compress(frame, mtime=0) * 2
    array = LinkedArray("/a", 1, ArrayLayout(np.dtype(">u2"), (4, 2, 3), 0, (2, 2, 3), np.array([0, 24, 0, 30, 24, 0])))
    for shape, corner in [((2, 3), (0, 0)), ((5, 4), (3, 1))]:
        parts = LinkedPart(array, 1, range(0, 5, 2), (0, 0)), LinkedPart(array, 0, range(1, 3), corner)
        yield (
            bytes([0, 3, SHORTCUT]) + counted(LinkedLayout(np.dtype("u2"), 5, shape, parts).words()) + bytes(range(64))
        )
    for layout in (RecordLayout([40, 3], [8, 16], ">u2", (None, 2)), RecordLayout([0, 9, 30]), _GROUPS):
        yield bytes([0, 1, 0]) + counted(layout.words()) + bytes(range(64))


def _with_plain_rows(png):
    start = png.index(b"IDAT") - 4
    stream, at = b"", start
    while png[at + 4 : at + 8] == b"IDAT":
        (size,) = struct.unpack_from(">I", png, at)
        stream, at = stream + png[at + 8 : at + 8 + size], at + size + 12
    return png[:start] + files.png_chunk(b"IDAT", zlib.decompress(stream)) + png[at:]


def _images(kind):
    return (one.path.read_bytes() for one in _built(b for name, b in files.IMAGES.items() if name.startswith(kind)))


def png():
    for data in _images("png"):
        yield CROP + bytes([REPAIR_CHECKSUMS]) + data
        yield CROP + bytes([REPAIR_CHECKSUMS | DEFLATE_ROWS]) + _with_plain_rows(data)
    residues = np.random.default_rng(0).laplace(0, 6, 20000).astype(int).astype(np.uint8).tobytes()
    for number, (size, level) in enumerate([(40, 6), (300, 0), (900, 6), (20000, 1), (20000, 6)]):
        blocks = zlib.compress(residues[:size] + residues[:30], level)[2:-4]
        yield b"\xff" * 4 + bytes([BARE_STREAM | number * INSTRUCTION_SET]) + blocks


def jpeg():
    # These are long enough for several lanes.
    kinds = [{}, {"subsampling": 0, "optimize": True}, {"subsampling": 1, "restart_marker_blocks": 5}]
    long = [files.encoded_image(size=(64, 80), quality=100, **kind)[0] for kind in kinds]
    for data in (*_images("jpeg"), *long):
        for instruction_set in range(3):
            yield CROP + bytes([instruction_set]) + data


def index():
    array = ArrayLayout(np.dtype("u2"), (9, 1 << 20), 0, (9, 1 << 20), np.array([128, 18 << 20, 0]))
    layouts = [array, RecordLayout(np.arange(4) * 50), OpaqueLayout(0), OpaqueLayout(70, 1 << 22), _GROUPS]
    layouts += [RecordLayout(np.arange(4) * 7000), dataclasses.replace(array, crc32=0xFEDCBA98, fill=b"\xff" * 8)]
    for switches in range(16):
        yield index_input(layouts, switches)
        yield bytes([23, switches % 4, 2, 1, 5, 0, switches]) + counted([]) * 6


def write_seeds(folder, target):
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(globals()[target]()):
        (folder / f"seed_{number}").write_bytes(seed)
    return folder


if __name__ == "__main__":
    for target in TARGETS:
        write_seeds(Path(sys.argv[1], target), target)
