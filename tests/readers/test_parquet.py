"""Parquet. pyarrow writes the files and tells where their columns lie, and Pillow decodes the images."""

import json
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from backend_helpers import LOADERS, assert_close, by_id, epoch_of, loader_of, pillow_pixels, read
from files import encoded_image
from launch import run_command
from reading import assert_same

from dlio_imagepipe import ImagePipe
from dlio_imagepipe import transforms as T
from dlio_imagepipe.core.errors import DataError, StorageError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset, find_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.inspection import failing_files, inspect_dataset
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import Column, ReadOptions, WriteOptions
from dlio_imagepipe.storage import posix, storage_for

CLASSES = ["cat", "dog", "eel"]
SEQUENTIAL = {"access": "sequential"}


def write(path, table, groups=None, **settings):
    """`groups` are the rows of each row group."""
    with pq.ParquetWriter(path, table.schema, **settings) as writer:
        for start, count in zip(np.cumsum([0, *(groups or ())]), groups or [len(table)], strict=False):
            writer.write_table(table.slice(start, count), row_group_size=max(count, 1))
    return path


def hugging_face(images, classes=CLASSES):
    features = {"image": {"_type": "Image"}, "label": {"names": classes, "_type": "ClassLabel"}}
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    column = pa.array([{"bytes": data, "path": f"{row}.jpg"} for row, data in enumerate(images)], kind)
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.table({"image": column, "label": np.arange(len(images)) % 3}, metadata=metadata)


def pictures(count, format="PNG"):
    return [encoded_image(format, seed=seed)[0] for seed in range(count)]


def features(rows, names="abcdef", seed=0):
    rng = np.random.default_rng(seed)
    return pa.table({name: rng.random(rows, np.float32) for name in names})


def side_by_side(table, names):
    return list(np.column_stack([table[name].to_numpy() for name in names]))


def chunks(path, *leaves):
    metadata = pq.read_metadata(path)
    every = (
        metadata.row_group(g).column(c) for g in range(metadata.num_row_groups) for c in range(metadata.num_columns)
    )
    return [chunk for chunk in every if chunk.path_in_schema in leaves]


def chunk_bytes(path, *leaves):
    return sum(chunk.total_compressed_size for chunk in chunks(path, *leaves))


def footer_bytes(path):
    return pq.read_metadata(path).serialized_size + 8


def labels_by_id(batches):
    return [
        label for _, label in sorted(pair for batch in batches for pair in zip(batch.ids, batch.labels, strict=True))
    ]


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("access", ["random", "sequential"])
def test_every_loader_gives_hugging_faces_images_and_labels(loader, access, tmp_path):
    images = pictures(12)
    write(tmp_path / "train-00000-of-00002.parquet", hugging_face(images[:9]), [4, 0, 5])
    write(tmp_path / "train-00001-of-00002.parquet", hugging_face(images[9:]), compression="zstd")
    batches = read(loader, tmp_path, access=access)
    assert_same(by_id(batches), list(map(pillow_pixels, images)))
    assert labels_by_id(batches) == [0, 1, 2] * 4


@pytest.mark.parametrize("loader", LOADERS)
def test_every_loader_gives_the_chosen_columns(loader, tmp_path):
    table = features(23)
    write(tmp_path / "a.parquet", table, [7, 1, 15])
    batches = read(loader, tmp_path, options={"key": "e, b"}, shards=2, **SEQUENTIAL)
    assert_same(by_id(batches), side_by_side(table, "eb"))


def test_a_pipe_trains_on_jpegs_and_knows_the_classes(tmp_path):
    images = pictures(6, "JPEG")
    write(tmp_path / "a.parquet", hugging_face(images), [3, 3])
    with ImagePipe(tmp_path, 3, transforms=[T.CenterCrop(20)], **SEQUENTIAL) as pipe:
        assert pipe.classes == CLASSES
        for found, data in zip(by_id(list(pipe.epoch(0))), images, strict=True):
            assert_close(found, pillow_pixels(data)[2:22, 10:30])
    with pytest.warns(UserWarning, match="row group.*access='sequential'"):
        ImagePipe(tmp_path, 3).close()
    write(tmp_path / "b.parquet", hugging_face(images, CLASSES[::-1]))
    with pytest.raises(DataError, match=r"b\.parquet names other classes"):
        open_index(tmp_path)


GRID = np.arange(24, dtype=np.int16).reshape(4, 2, 3)
KINDS = {
    "half": (pa.array(np.float16([1.5, -2])), list(np.float16([1.5, -2]))),
    "huge": (pa.array([2**64 - 1, 0], pa.uint64()), list(np.uint64([2**64 - 1, 0]))),
    "bool": (pa.array([True, False]), list(np.uint8([1, 0]))),
    "null as NaN": (pa.array([None, 1.0]), list(np.float64([np.nan, 1]))),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(GRID), list(GRID)),
    "nested": (pa.array(GRID.tolist(), pa.list_(pa.list_(pa.int16()))), list(GRID)),
    "fixed": (pa.array(GRID[:, 0].tolist(), pa.list_(pa.int16(), 3)), list(GRID[:, 0])),
    "ragged": (pa.array([[1], [2, 3], [4]], pa.large_list(pa.int8())), [np.int8(row) for row in ([1], [2, 3], [4])]),
    "text": (pa.array(["é", "abc"]), [np.frombuffer(text.encode(), "u1") for text in ("é", "abc")]),
    "fixed bytes": (pa.array([b"ab", b"cd"], pa.binary(2)), list(np.uint8([[97, 98], [99, 100]]))),
    "plain images": (pa.array(pictures(2)), list(map(pillow_pixels, pictures(2)))),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loader", ["native", "python"])
@pytest.mark.slow
def test_each_type_arrives_as_stored(kind, loader, tmp_path):
    column, expected = KINDS[kind]
    path = write(tmp_path / "no_suffix", pa.table({"x": column}))
    for access in ("random", "sequential"):
        assert_same(by_id(read(loader, path, 1, options={"key": "x"}, access=access)), expected)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"x": [1, None]}, {}, "a null in the column 'x'"),
        ({"x": [[1], None]}, {}, "a null in the column 'x'"),
        ({"x": [[[1], [2, 3]]] * 2}, {}, "inner lists differ"),
        ({"x": [2**53 + 1, 1], "z": [0.5, 1]}, {}, "would round"),
        ({"x": [1, 2], "z": [0.5, 1]}, {"label_key": "z"}, "no whole number"),
        ({"x": [1, 2], "z": ["a", "b"]}, {"label_key": "z"}, "has string in 'z'"),
        ({"x": [1, 2]}, {"key": "x,w"}, "has no 'w': it has x"),
        ({"x": [1, 2]}, {"sample_axis": 1}, "rows are the samples"),
        ({"x": ["a", "b"]}, {}, r"no column of images or numbers.*x \(string\)"),
        ({"x": [{"a": 1}] * 2}, {"key": "x"}, "has struct"),
        (
            {"x": [{"bytes": None, "path": "a.jpg"}, {"bytes": pictures(1)[0], "path": ""}]},
            {},
            "A path alone is not followed",
        ),
    ],
)
def test_what_is_no_sample_is_refused_with_the_cause(columns, options, message, tmp_path):
    with pytest.raises(DataError, match=rf"a\.parquet.*{message}"):
        read("python", write(tmp_path / "a.parquet", pa.table(columns)), 2, options=options)


def test_columns_that_are_guessed_get_a_warning(tmp_path):
    table = features(4, "ab").append_column("label", [[3, 2, 1, 0]]).append_column("note", [list("wxyz")])
    index = open_index(write(tmp_path / "a.parquet", table))
    assert (index.reader.options.key, index.reader.options.label_key) == ("a,b", "label")
    assert "from a, b side by side, and not from note (string)" in index.guesses[0]
    assert not open_index(tmp_path, options=ReadOptions("a,b")).guesses
    assert "3 of 4 are read" in "\n".join(inspect_dataset(index).lines())
    path = write(tmp_path / "b.parquet", table.drop_columns("note"))
    assert_same(by_id(read("native", path, options={"key": "*", "label_key": "label"})), side_by_side(table, "ab"))


def test_all_columns_means_the_same_ones_in_each_file(tmp_path):
    write(tmp_path / "a.parquet", features(4, "ab"))
    write(tmp_path / "b.parquet", features(4, "ba"))
    with pytest.raises(DataError, match=r"b\.parquet has other columns"):
        open_index(tmp_path, options=ReadOptions("*"))
    assert open_index(tmp_path, options=ReadOptions("a,b")).sample_count == 8


def test_a_column_of_targets_stays_out_of_the_samples(tmp_path):
    table = features(40, "abc")
    write(tmp_path / "a.parquet", table, [25, 15])
    with ImagePipe(tmp_path, 8, key="*", target_key="b", **SEQUENTIAL) as pipe:
        batches = list(pipe.epoch(0))
    assert_same(by_id(batches), side_by_side(table, "ac"))
    for batch in batches:
        np.testing.assert_array_equal(batch.targets, table["b"].to_numpy()[batch.ids])


@pytest.mark.parametrize("loader", ["native", "python"])
@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_only_the_chosen_columns_are_read_and_each_once(loader, decode, seed, tmp_path):
    rng = np.random.default_rng(seed)
    groups, names = rng.integers(1, 90_000, 5).tolist(), rng.permutation(list("abcdef"))[:3].tolist()
    table = features(sum(groups), seed=seed)
    path = write(tmp_path / "a.parquet", table, groups, use_dictionary=bool(seed))
    settings = {"options": {"key": ",".join(names)}, "decode": decode, "handed_bytes": 8, "shuffle_samples": bool(seed)}
    with loader_of(loader, path, 50_000, read_threads=1, decode_threads=1, **settings, **SEQUENTIAL) as opened:
        batches = epoch_of(opened)
        assert opened.job.index.sample_bytes == chunk_bytes(path, *names)
        assert opened.take_tally().bytes_read == chunk_bytes(path, *names) + decode * footer_bytes(path)
        assert opened.job.index.layouts.words.size < 100
    ids = np.concatenate([batch.ids for batch in batches])
    np.testing.assert_array_equal(np.sort(ids), np.arange(len(table)))
    if decode:
        expected = np.column_stack([table[name].to_numpy() for name in names])
        np.testing.assert_array_equal(np.concatenate([batch.data for batch in batches]), expected[ids])


def test_runs_of_many_unequal_groups_are_read_once(tmp_path):
    groups = np.random.default_rng(0).integers(33_000, 60_000, 70).tolist()
    path = write(tmp_path / "a.parquet", pa.table({"x": np.zeros(sum(groups), np.int8)}), groups)
    with loader_of(
        "native", path, 1 << 18, decode=False, handed_bytes=1, shuffle_samples=False, **SEQUENTIAL
    ) as opened:
        ids = np.concatenate([batch.ids for batch in epoch_of(opened)])
        assert opened.take_tally().bytes_read == chunk_bytes(path, "x")
    assert np.any(np.diff(ids) < 0) and np.array_equal(np.sort(ids), np.arange(sum(groups)))


def test_random_access_counts_a_row_group_for_each_row(tmp_path):
    path = write(tmp_path / "a.parquet", hugging_face(pictures(8)), [4, 4])
    with loader_of("native", path, decode=False) as opened:
        epoch_of(opened)
        assert opened.take_tally().bytes_read == 4 * chunk_bytes(path, "image.bytes", "label")


@pytest.mark.parametrize("decode", [False, True])
def test_s3_is_asked_for_the_chosen_columns_alone(decode, s3, tmp_path):
    table = features(40_000)
    path = write(tmp_path / "a.parquet", table, [10_000] * 4)
    with storage_for(s3).publish(f"{s3}/a.parquet") as file:
        file.write(path.read_bytes())
    with loader_of("native", s3, 5000, options={"key": "b,e"}, decode=decode, handed_bytes=8, **SEQUENTIAL) as opened:
        batches = epoch_of(opened)
        assert opened.take_tally().bytes_read == chunk_bytes(path, "b", "e") + decode * footer_bytes(path)
    if decode:
        assert_same(by_id(batches), side_by_side(table, "be"))


@pytest.mark.slow
def test_damage_anywhere_is_refused_by_name_or_changes_no_value(tmp_path):
    table = features(6, "a").append_column("label", [np.arange(6)])
    settings = {"write_page_checksum": True, "store_schema": False, "write_statistics": False}
    whole = write(tmp_path / "whole", table, [4, 2], **settings).read_bytes()
    flips = [whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :] for at in range(len(whole)) for bit in (1, 128)]
    refused = 0
    for number, content in enumerate([*(whole[:size] for size in range(0, len(whole), 7)), *flips]):
        (path := tmp_path / f"{number}.parquet").write_bytes(content)
        try:
            reader = open_index(path, options=ReadOptions("a", "label"), cache=False).reader
            with reader.open(str(path), storage_for("").open, reader.describe(str(path)).layout.words()) as read_rows:
                found = read_rows(0, 6)
        except DataError as error:
            assert str(path) in str(error) and not isinstance(error, StorageError)
            refused += 1
            continue
        # The footer and the pages' headers have no checksum, so Arrow may find other values too.
        if not np.array_equal(found.data, table["a"].to_numpy()):
            np.testing.assert_array_equal(found.data, pq.read_table(path)["a"].to_numpy())
    assert refused > len(whole) // 2


def test_a_row_group_of_too_many_rows_is_refused(tmp_path):
    def varint(number):
        return bytes(2 * number >> 7 * place & 127 | 128 * (place < 3) for place in range(4))

    path = write(tmp_path / "a.parquet", pa.table({"x": np.zeros(1 << 20, np.int8)}))
    path.write_bytes(path.read_bytes().replace(varint(1 << 20), varint(100_000_000)))
    with pytest.raises(DataError, match="100,000,000 rows, past the limit"):
        open_index(path)


@pytest.mark.parametrize("loader", ["native", "python"])
def test_a_damaged_row_group_is_skipped_without_reading_it_for_each_row(loader, tmp_path):
    table = features(600, "ab")
    path = write(tmp_path / "a.parquet", table, [200] * 3, write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[chunks(path, "b")[1].dictionary_page_offset + 100] ^= 1
    path.write_bytes(content)
    assert "a.parquet is damaged" in failing_files(open_index(path))[0]
    with pytest.raises(DataError, match=r"a\.parquet.* is damaged"):
        read(loader, path, 100, **SEQUENTIAL)
    with loader_of(loader, path, 100, on_error="skip", **SEQUENTIAL) as opened:
        batches, tally = epoch_of(opened), opened.take_tally()
    assert tally.skipped_count == 200 and tally.bytes_read < 5 * len(content)
    rows = side_by_side(table, "ab")
    assert_same(by_id(batches), rows[:200] + rows[400:])


def test_a_cut_file_is_left_out_and_a_bad_image_is_replaced(tmp_path):
    images = pictures(4)
    whole = write(tmp_path / "a.parquet", hugging_face([*images[:3], images[3][:60]])).read_bytes()
    (tmp_path / "b.parquet").write_bytes(whole[:-20])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with ImagePipe(tmp_path, 4, on_error="skip", **SEQUENTIAL) as pipe:
            assert_same(by_id(list(pipe.epoch(0))), list(map(pillow_pixels, images[:3])))
    assert "b.parquet is damaged" in str(caught[0].message)


@pytest.mark.parametrize("sound_reads", [0, 2])
def test_failing_storage_is_never_skipped(sound_reads, tmp_path, monkeypatch):
    path, calls, readinto = write(tmp_path / "a.parquet", features(8)), iter(range(99)), posix._PosixFile.readinto

    def failing(self, buffer):
        if next(calls) >= sound_reads:
            raise OSError(5, "Input/output error")
        return readinto(self, buffer)

    with loader_of("python", path, on_error="skip", **SEQUENTIAL) as opened, pytest.raises(StorageError, match="EIO"):
        monkeypatch.setattr(posix._PosixFile, "readinto", failing)
        epoch_of(opened)


@pytest.mark.parametrize("compression", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_generated_columns_are_as_asked(compression, tmp_path):
    columns = (("a", "int8", 1), ("b", "float16", 3), ("c", "string", 5), ("d", "bool", 1), ("e", "binary", 2))
    options = WriteOptions(compression, chunk_samples=40, columns=tuple(Column(*column) for column in columns))
    recipe = Recipe("parquet", "noise", 2, num_samples_per_file=100, record_length_bytes=15, write=options)
    folder = ensure_dataset(recipe, tmp_path)
    assert find_dataset(recipe, tmp_path) == folder
    paths = sorted(Path(folder, "train").iterdir())
    table, metadata = pq.read_table(paths), pq.read_metadata(paths[0])
    assert table.schema.types == [
        pa.int8(),
        pa.list_(pa.float16(), 3),
        pa.large_string(),
        pa.bool_(),
        pa.large_binary(),
    ]
    assert [metadata.row_group(group).num_rows for group in range(3)] == [40, 40, 20]
    assert metadata.row_group(0).column(0).compression == compression.upper().replace("NONE", "UNCOMPRESSED")
    assert open_index(folder, options=ReadOptions("*", target_key="b")).reader.columns == tuple("acde")
    assert len(set(table["c"].to_pylist())) == 200
    assert_same(by_id(read("native", folder, options={"key": "a"}, **SEQUENTIAL)), list(table["a"].to_numpy()))


@pytest.mark.parametrize(
    ("content", "other", "settings"),
    [
        ("photo", "tfrecord", {"record_dims": (32, 48), "record_length_bytes": 2000}),
        ("counts", "hdf5", {"record_dims": (9, 7), "record_element_type": "uint32"}),
    ],
)
def test_generated_samples_are_those_of_other_formats(content, other, settings, tmp_path):
    recipes = (Recipe(name, content, 2, 0, 5, 2, **settings) for name in ("parquet", other))
    ours, theirs = (read("native", ensure_dataset(recipe, tmp_path / recipe.format)) for recipe in recipes)
    assert_same(by_id(ours), by_id(theirs))
    assert labels_by_id(ours) == labels_by_id(theirs)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rows", "row_bytes"), [("dlrm_b200", 12_288, 160), ("flux_mi355", 4, 2_164_832)])
def test_the_presets_run_on_two_ranks_and_count_what_they_read(name, rows, row_bytes, tmp_path):
    sizes = f"dataset.num_files_train=4 dataset.num_samples_per_file={rows} reader.batch_size={rows // 4}"
    overrides = [f"workload.{one}" for one in (*sizes.split(), "train.computation_time=0.001")]
    done = run_command(f"workload={name}", "size=quick", "output=out", *overrides, ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["result"]["read_amplification"] == pytest.approx(1)
    assert summary["dataset"]["needed_bytes_per_sample"] == pytest.approx(row_bytes, rel=0.01)


def test_summary_files_are_left_out_without_a_warning(tmp_path):
    table = pa.table({"x": np.arange(5)})
    write(tmp_path / "part-0.parquet", table)
    for name in ("_metadata", "_common_metadata"):
        pq.write_metadata(table.schema, tmp_path / name)
    index = open_index(tmp_path)
    assert (index.sample_count, index.guesses) == (5, ())
    write(tmp_path / "rest", table)
    assert "such as rest that hold parquet data" in open_index(tmp_path).guesses[0]


def test_the_engine_reads_row_groups_and_python_only_the_footer(tmp_path, monkeypatch):
    table = features(40)
    path, sizes, readinto = write(tmp_path / "a.parquet", table, [10, 0, 25, 5]), [], posix._PosixFile.readinto

    def noted(self, buffer):
        sizes.append(len(buffer))
        return readinto(self, buffer)

    with loader_of("native", path, options={"key": "e,a,b"}, **SEQUENTIAL) as opened:
        monkeypatch.setattr(posix._PosixFile, "readinto", noted)
        assert_same(by_id(epoch_of(opened)), side_by_side(table, "eab"))
        assert sum(sizes) == footer_bytes(path)
        assert opened.take_tally().reads == len(sizes) + 3 * 2  # a and b are adjacent
        assert opened.concurrency.read_setting == "read_threads"


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
def test_columns_of_many_types_and_pages_make_one_vector(version, compression, tmp_path):
    rng = np.random.default_rng(0)
    kinds = ("i1", "f2", "u2", "f4", "i4", "f8")
    table = pa.table({kind: rng.integers(100, size=3000).astype(kind) for kind in kinds})
    settings = {"data_page_version": version, "data_page_size": 256, "write_page_index": True}
    path = write(tmp_path / "a.parquet", table, [1700, 300, 1000], compression=compression, **settings)
    for names in (kinds[::-1], kinds[:3]):
        batches = read("native", path, 250, options={"key": ",".join(names)}, shards=3, **SEQUENTIAL)
        assert_same(by_id(batches), side_by_side(table, names))


@pytest.mark.filterwarnings("ignore::UserWarning")  # random access reads a row group for each sample
@pytest.mark.parametrize(("access", "blamed"), [("sequential", "among samples 0 to 59"), ("random", "sample 5")])
def test_the_engine_blames_no_sound_row_for_a_null(access, blamed, tmp_path):
    rows = [None if row == 5 else [row, row] for row in range(60)]
    pq.write_table(pa.table({"pair": rows}), tmp_path / "a.parquet", row_group_size=13)
    with ImagePipe(tmp_path, 6, access=access) as pipe, pytest.raises(DataError, match=f"{blamed}: it has a null"):
        list(pipe.epoch(0))
