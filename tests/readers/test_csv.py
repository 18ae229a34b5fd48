"""CSV files, as DLIO writes them and as users save them. NumPy is the oracle."""

import bz2
import errno
import gzip
import io
import json
import lzma
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from backend_helpers import LOADERS, by_id, epoch_of, loader_of, read
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from launch import run_command
from PIL import Image
from reading import assert_same

from dlio_imagepipe import ImagePipe, _engine
from dlio_imagepipe.core.errors import ConfigError, DataError, StorageError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset, estimated_bytes
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.inspection import failing_files, inspect_dataset
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import ReadOptions, WriteOptions
from dlio_imagepipe.readers.csv import CsvReader

VALUES = np.array([[5, -2.5, 3e10], [4, 0, 6], [7, 8, 0.125]])
CLEAN = b"5,-2.5,3e10\n4,0,6\n7,8,0.125\n"


def zipped(text, *others):
    with zipfile.ZipFile(stored := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("a.csv", *others):
            archive.writestr(name, text)
    return stored.getvalue()


PACK = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zip": zipped}
UNPACK = {
    "none": bytes,
    "gzip": gzip.decompress,
    "bz2": bz2.decompress,
    "xz": lzma.decompress,
    "zip": lambda stored: zipfile.ZipFile(io.BytesIO(stored)).read("samples.csv"),
}


def write(folder, text, suffix="", stem="a"):
    (path := folder / f"{stem}.csv{suffix}").write_bytes(PACK[suffix](text))
    return path


@pytest.mark.parametrize("loader", LOADERS)
def test_every_loader_reads_every_compression(loader, tmp_path):
    for suffix in PACK:
        write(tmp_path, b"a,b,c,label\n" + CLEAN.replace(b"\n", b",9\n"), suffix)
    assert_same(by_id(batches := read(loader, tmp_path)), list(VALUES) * len(PACK))
    assert {label for batch in batches for label in batch.labels.tolist()} == {9}


@given(values=arrays(float, array_shapes(min_dims=2, max_dims=2)))
def test_any_numbers_that_numpy_saves(values, tmp_path_factory):
    np.savetxt(path := tmp_path_factory.mktemp("csv") / "a.csv", values, delimiter=",")
    reader = CsvReader().infer_options(str(path))
    with reader.open(str(path), lambda name: open(name, "rb"), reader.describe(str(path)).layout.words()) as rows:
        np.testing.assert_array_equal(rows(0, len(values)).data, values, strict=True)


@given(fields=st.lists(st.from_regex(r"-?[0-9]{0,17}(\.[0-9]{0,17})?[e x-]?", fullmatch=True), min_size=1, max_size=3))
def test_the_engine_converts_short_decimals_exactly_and_declines_the_rest(fields):
    row, numbers = ",".join(fields).encode() + b"\r\n", np.empty((1, len(fields)))
    short = all(re.fullmatch(r"-?\d+\.?\d*", field) and sum(map(str.isdigit, field)) <= 15 for field in fields)
    assert _engine.short_decimals([row], numbers) == short
    if short:
        assert numbers.tobytes() == np.array(list(map(float, fields))).tobytes()
    for width in (len(fields) - 1, len(fields) + 1):
        assert not width or not _engine.short_decimals([row], np.empty((1, width)))


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + CLEAN,
        b"\xef\xbb\xbfa,b,c\r\n" + CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.rstrip(),
        b"\n" + CLEAN.replace(b"\n", b"\n \r\n"),
        CLEAN.replace(b",", b", "),
        b'"a, in m","b","\xb5"\n"5","-2.5","3e10"\n"4","0","6"\n"7","8","0.125"\n',
        b"# a,b,c\n" + CLEAN.replace(b"3e10", b"+3E+10"),
        b",0,1,2\n0,5,-2.5,3e10\n1,4,0,6\n2,7,8,0.125\n",  # DLIO 2.0
        b",a,b,c\none,5,-2.5,3e10\ntwo,4,0,6\nthree,7,8,0.125\n",
    ],
)
@pytest.mark.slow
def test_files_as_users_save_them(text, suffix, tmp_path):
    write(tmp_path, text, suffix)
    assert open_index(tmp_path).guesses == ()
    assert_same(by_id(read("native", tmp_path)), list(VALUES))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "it is empty"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
        (CLEAN.replace(b"\n", b"\r"), "CR alone"),
        (CLEAN.replace(b",", b";"), "'4;0;6' in row 1"),
        (b"a;b\n1,5;2\n3;4\n", "semicolons in line 2"),
        (CLEAN.replace(b",", b"\t"), "commas between"),
        (CLEAN.replace(b"-2.5", b"x2.5"), "'x2.5' in row 1"),
        (CLEAN.replace(b",0,", b",,"), "an empty field in row 2"),
        (CLEAN.replace(b"0.125", b"\xff"), "in row 3"),
        (CLEAN[:-8], "2 fields in line 3, but 3"),
        (b"a,b\n" + CLEAN, "3 fields in line 2, but 2"),
        (b"file,label\ncat.jpg,1\n", "'cat.jpg' in row 1"),
        (b"a,label\n1,0.5\n", "label 0.5"),
        (b"label\n1\n", "only the labels"),
        (zipped(CLEAN, "b.csv"), "archive of 2 files"),
    ],
)
def test_other_text_gets_its_cause_named(text, cause, tmp_path):
    path = write(tmp_path, text)
    with pytest.raises(DataError) as error:
        read("native", tmp_path, access="sequential")
    assert str(path) in str(error.value) and cause in str(error.value)


@pytest.mark.parametrize(
    ("name", "label_key", "labels", "columns", "warns"),
    [
        ("Label", None, [4, 0], [0, 2], False),
        ("label", "", [-1, -1], [0, 2], False),
        ("kind", "kind", [4, 0], [0, 2], False),
        ("target", None, [-1, -1], [0, 1, 2], True),
        ("target", "", [-1, -1], [0, 1, 2], False),
    ],
)
def test_a_column_of_labels(name, label_key, labels, columns, warns, tmp_path):
    write(tmp_path, f",a,{name},b\n0,1,4,2\n1,3,0,5\n".encode())
    assert bool(open_index(tmp_path, options=ReadOptions(label_key=label_key)).guesses) == warns
    (batch,) = read("native", tmp_path, options={"label_key": label_key}, shuffle_samples=False, shuffle_files=False)
    assert batch.labels.tolist() == labels
    assert batch.data.tolist() == np.array([[1, 4, 2], [3, 0, 5]])[:, columns].tolist()


@pytest.mark.parametrize(("first", "second"), [(b"a,b,c\n", b"b,a,c\n"), (b"label,b,c\n", b""), (b"", b",0,1\n")])
def test_files_must_agree_on_their_columns(first, second, tmp_path):
    write(tmp_path, first + CLEAN)
    write(tmp_path, second + CLEAN, stem="b")
    with pytest.raises(DataError, match=r"b\.csv has .* but the dataset's first file has"):
        open_index(tmp_path)


def test_a_row_that_may_be_a_header_is_kept_with_a_warning(tmp_path):
    write(tmp_path, b"0,1,2\n" + CLEAN)
    index = open_index(tmp_path)
    assert index.sample_count == 4 and "header=False" in index.guesses[0]


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_labels_beside_images_are_no_dataset(suffix, tmp_path):
    (tmp_path / "labels.csv").write_bytes(CLEAN)
    Image.new("RGB", (4, 4)).save(tmp_path / f"a.{suffix}")
    if suffix == "png":
        assert (open_index(tmp_path).reader.name, open_index(tmp_path).guesses) == ("png", ())
    else:
        with pytest.raises(DataError, match="no samples of a known format"):
            open_index(tmp_path)
    assert open_index(tmp_path, format="csv").sample_count == 3


def test_a_plot_beside_many_tables_gets_a_warning(tmp_path):
    for stem in "abc":
        write(tmp_path, CLEAN, stem=stem)
    Image.new("RGB", (4, 4)).save(tmp_path / "plot.png")
    assert "format=csv" in open_index(tmp_path).guesses[0]


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zip"])
def test_damage_to_a_compressed_file_is_named_or_changes_nothing(suffix, tmp_path):
    path = write(tmp_path, CLEAN, suffix)
    whole, reader = path.read_bytes(), CsvReader().infer_options(str(path))
    flips = [whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :] for at in range(len(whole)) for bit in (1, 128)]
    for content in [*flips, *(whole[:size] for size in range(len(whole)))]:
        path.write_bytes(content)
        try:
            layout = reader.describe(str(path)).layout
            with reader.open(str(path), lambda name: open(name, "rb"), layout.words()) as rows:
                assert_same(rows(0, 3).data, VALUES)
        except DataError as error:
            assert str(path) in str(error) and not isinstance(error, StorageError)


@pytest.mark.parametrize("loader", ["native", "python"])
def test_damaged_files_and_rows_can_be_skipped(loader, tmp_path):
    write(tmp_path, CLEAN[:-8])
    write(tmp_path, CLEAN.replace(b"4,", b"?,"), stem="b")
    with pytest.warns(UserWarning) as caught, ImagePipe(tmp_path, 3, loader=loader, on_error="skip") as pipe:
        (batch,) = pipe.epoch(0)
    assert sorted(batch.data[:, 0]) == [5, 7, 7]
    assert "a.csv has 2 fields" in str(caught[0].message) and "replaced 1 damaged" in str(caught[-1].message)
    assert len(failing_files(open_index(tmp_path, skip_damaged=True))) == 2


@pytest.mark.parametrize("suffix", PACK)
def test_a_failing_storage_is_not_damage(suffix, tmp_path):
    class Failing(io.BytesIO):
        def read(self, size=-1):
            if size > 8:
                raise OSError(errno.EIO, "Input/output error")
            return super().read(size)

    index = open_index(path := write(tmp_path, CLEAN, suffix))
    opening = index.reader.open(str(path), lambda _: Failing(path.read_bytes()), index.layout(0))
    with pytest.raises(StorageError), opening as rows:
        rows(0, 3)


def test_text_past_the_limit_is_refused(tmp_path, monkeypatch):
    for module in ("compression", "text", "reader"):
        monkeypatch.setattr(f"dlio_imagepipe.readers.csv.{module}.MAX_TEXT_BYTES", 100)
    assert open_index(write(tmp_path, CLEAN * 9)).sample_count == 27
    for path in (write(tmp_path, CLEAN * 9, ".gz"), write(tmp_path, b"1," * 60 + b"1", stem="b")):
        with pytest.raises(DataError, match="limit of 100 bytes"):
            open_index(path)
    with pytest.raises(ConfigError, match="limit of 100 bytes"):
        ensure_dataset(Recipe("csv", "noise", 1, record_length_bytes=100), tmp_path / "made")


@pytest.mark.parametrize("decode", [True, False])
@pytest.mark.parametrize("loader", ["native", "python"])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_sequential_epoch_reads_each_byte_once(suffix, loader, decode, tmp_path):
    size = write(tmp_path, CLEAN * 1000, suffix).stat().st_size
    with loader_of(loader, tmp_path, 500, access="sequential", decode=decode) as opened:
        epoch_of(opened)
        assert opened.take_tally().bytes_read == opened.job.index.sample_bytes == size


@pytest.mark.parametrize(("per_file", "dtype"), [(1, "uint8"), (3, "int32"), (3, "float32"), (3, "float16")])
@pytest.mark.parametrize("compression", UNPACK)
@pytest.mark.slow
def test_generated_files_hold_the_samples_of_other_formats(compression, per_file, dtype, tmp_path):
    settings = {"num_samples_per_file": per_file, "record_dims": (40, 50), "record_element_type": dtype}
    samples = np.load(min(Path(ensure_dataset(Recipe("npy", "noise", 1, **settings), tmp_path / "npy")).rglob("*.npy")))
    recipe = Recipe("csv", "noise", 1, write=WriteOptions(compression), **settings)
    (path,) = Path(folder := ensure_dataset(recipe, tmp_path / "csv"), "train").iterdir()
    expected = np.loadtxt(io.BytesIO(UNPACK[compression](path.read_bytes())), delimiter=",", ndmin=2)
    np.testing.assert_array_equal(expected.astype(dtype), samples.reshape(per_file, -1))
    assert_same(by_id(read("native", folder)), list(expected))
    assert estimated_bytes(recipe) == pytest.approx(path.stat().st_size, rel=0.2)
    assert compression in "\n".join(inspect_dataset(open_index(folder)).lines())


@pytest.mark.parametrize("compression", ["none", "zip"])
def test_on_s3(compression, s3, tmp_path):
    recipe = Recipe("csv", "noise", 2, num_samples_per_file=3, record_length_bytes=64, write=WriteOptions(compression))
    expected = by_id(read("python", ensure_dataset(recipe, tmp_path)))
    for loader in ("native", "python"):
        assert_same(by_id(read(loader, ensure_dataset(recipe, s3))), expected)


@pytest.mark.slow
def test_dlios_keys_through_the_command(tmp_path):
    (tmp_path / "workload").mkdir()
    (tmp_path / "workload/rows.yaml").write_text(
        "framework: pytorch\nworkflow: {generate_data: true}\nreader: {batch_size: 2, data_loader: native}\n"
        "dataset: {format: csv, compression: zip, data_folder: made, num_files_train: 2, num_samples_per_file: 4,\n"
        "  record_length_bytes: 64}\n"
    )
    done = run_command(
        "--config-dir", tmp_path, "workload=rows", "workload.reader.decode=true", "output=out", cwd=tmp_path, ranks=2
    )
    assert done.returncode == 0, done.stderr
    assert zipfile.is_zipfile(tmp_path / "made/train/img_0_of_2.csv.zip")
    assert "Arrow" in json.loads((tmp_path / "out/summary.json").read_text())["setup"]["route"]
