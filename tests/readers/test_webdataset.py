"""WebDataset shards. The oracles are the webdataset library and tarfile."""

import bz2
import errno
import gzip
import io
import lzma
import os
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from backend_helpers import LOADERS, assert_close, by_id, epoch_of, loader_of, pillow_pixels, read
from files import encoded_image, numbers
from files.shards import JPEG, PNG, labelled, npy, pack
from reading import assert_same

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.core.errors import DataError, StorageError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.inspection import inspect_dataset
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import ReadOptions
from dlio_imagepipe.readers.webdataset.tar import Archive
from dlio_imagepipe.storage import posix, storage_for
from dlio_imagepipe.storage.requests import READS


def index_of(source, **options):
    return open_index(source, options=ReadOptions(**options), cache=False)


def labels_of(batches):
    return [label for _, label in sorted(pair for one in batches for pair in zip(one.ids, one.labels, strict=True))]


def by_the_library(paths):
    import webdataset

    return list(webdataset.WebDataset(list(map(str, paths)), shardshuffle=False))


@pytest.fixture(scope="module")
def written_by_the_library(tmp_path_factory):
    import webdataset

    folder = tmp_path_factory.mktemp("shards")
    with webdataset.ShardWriter(f"{folder}/train-%06d.tar", maxcount=9, verbose=0) as shards:
        for number in range(23):
            field, format = ("jpg", "JPEG") if number % 3 else ("png", "PNG")
            fields = {field: encoded_image(format, seed=number)[0], "cls": number % 5, "txt": "a" * 1000 * number}
            shards.write({"__key__": f"n{number % 2}/{number}", **fields})
    samples = by_the_library(sorted(folder.iterdir()))
    return folder, [pillow_pixels(one.get("jpg") or one["png"]) for one in samples], [int(x["cls"]) for x in samples]


@pytest.mark.slow
@pytest.mark.parametrize("access", ["random", "sequential"])
@pytest.mark.parametrize("loader", LOADERS)
def test_every_loader_gives_what_the_library_does(loader, access, written_by_the_library):
    folder, images, labels = written_by_the_library
    with loader_of(loader, folder, access=access) as opened:
        batches = epoch_of(opened)
        assert ("DALI: readers.webdataset" in opened.route) == ((loader, access) == ("dali", "sequential"))
        assert not opened.job.index.guesses
    assert labels_of(batches) == labels
    for found, expected in zip(by_id(batches), images, strict=True):
        assert_close(found, expected, most=8 * (loader in ("dali", "tensorflow")), mean=2)


@pytest.mark.slow
def test_dali_holds_few_of_many_shards_open(tmp_path):
    for number in range(150):
        pack(tmp_path / f"{number:03}.tar", labelled(2))
    with loader_of("dali", tmp_path, 10, access="sequential") as loader:
        before, labels = len(os.listdir("/proc/self/fd")), []
        for batch in loader.stream(0, 0):
            assert len(os.listdir("/proc/self/fd")) < before + 100
            labels += batch.labels.tolist()
    assert sorted(labels) == [0] * 150 + [1] * 150


@pytest.mark.parametrize("loader", ["native", "python", "dali"])
def test_bytes_read_and_needed(loader, tmp_path):
    """Captions of 20 kB lie between the images, and are not fetched."""
    image = JPEG + bytes(400_000)
    pack(
        tmp_path / "a.tar",
        [(f"{n}.{x}", data) for n in range(8) for x, data in [("jpg", image), ("txt", bytes(20_000))]],
    )
    with loader_of(loader, tmp_path, access="sequential", decode=False) as opened:
        epoch_of(opened)
        opened.take_tally()
        before = int(Path("/proc/self/io").read_text().split()[1])
        epoch_of(opened)
        by_kernel = int(Path("/proc/self/io").read_text().split()[1]) - before
        assert opened.job.index.sample_bytes == 8 * len(image) == pytest.approx(by_kernel, rel=0.03)
        assert opened.take_tally().bytes_read == (None if loader == "dali" else 8 * len(image))


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("seed", range(5))
def test_members_are_those_that_tarfile_finds(format, seed, tmp_path):
    rng, longest = np.random.default_rng(seed), 2 if format == tarfile.USTAR_FORMAT else 9
    parts = ["é ü", "d" * 70, ".", "a.b", "x=1\n", "\udcff"]
    names = ["/".join([*rng.choice(parts, rng.integers(longest + 1)), f"{number}.jpg"]) for number in range(40)]
    members = [(name, rng.bytes(rng.choice([0, 1, 511, 512, 513, 40_000]))) for name in names]
    path = str(pack(tmp_path / "a.tar", [("folder", tarfile.DIRTYPE, ""), *members], format))
    with tarfile.open(path) as oracle, storage_for(path).open_raw(path) as file:
        expected = [(one.name, one.offset_data, one.size) for one in oracle if one.isfile()]
        assert list(Archive(path, file).members()) == expected and len(expected) == 40


@pytest.mark.slow
def test_names_are_split_as_the_library_splits_them(tmp_path):
    stems = ["./a", "v1.0/" + "long" * 40, "x/a", "y/a"]
    members = {"__meta__/0.png": PNG[0], "LICENSE": b"", "._a.PNG": b"junk"}
    for number, stem in enumerate(stems):
        members |= {f"{stem}.PNG": PNG[number], f"{stem}.seg.png": PNG[~number], f"{stem}.Cls": b"%d\r\n" % number}
    samples = by_the_library([path := pack(tmp_path / "a.TAR", members, tarfile.PAX_FORMAT)])
    assert len(samples) == 4 and not index_of(tmp_path).guesses
    for key in (None, "seg.png", ".SEG.png"):
        batches = read("native", path, options={"key": key})
        assert_same(by_id(batches), [pillow_pixels(one["seg.png" if key else "png"]) for one in samples])
        assert labels_of(batches) == [int(one["cls"]) for one in samples]


@pytest.mark.parametrize("format", ["gnu", "posix", "v7"])
def test_a_folder_packed_by_tar_in_any_order(format, tmp_path):
    for name, data in labelled(4).items():
        (tmp_path / name).write_bytes(data)
    os.link(tmp_path / "0.png", tmp_path / "4.png")
    os.link(tmp_path / "0.cls", tmp_path / "4.cls")
    names = ["3.cls", "0.png", "1.png", "2.cls", "0.cls", "2.png", "4.cls", "3.png", "4.png", "1.cls"]
    subprocess.run(["tar", f"--format={format}", "-cf", "a.tar", *(f"./{x}" for x in names)], cwd=tmp_path, check=True)
    for access in ("random", "sequential"):
        batches = read("native", tmp_path / "a.tar", access=access)
        assert_same(by_id(batches), [pillow_pixels(image) for image in (PNG[0], *PNG)])
        assert labels_of(batches) == [0, 0, 1, 2, 3]


def test_shards_without_samples_are_left_out(tmp_path):
    for name, count in zip("abc", (0, 3, 0), strict=True):
        pack(tmp_path / f"{name}.tar", labelled(count))
    index = index_of(tmp_path)
    assert index.sample_count == 3 and "hold no samples are left out (2," in index.guesses[0]


@pytest.mark.parametrize(
    ("field", "content", "label_key", "label", "warning"),
    [
        ("cls", b"\xef\xbb\xbf 7\n", None, 7, None),
        ("cls", b"7.0", None, 7, None),
        ("cls", b"7", "", -1, None),
        ("cls", b"cat", None, -1, "has 'cat' in 'cls'"),
        ("json", b'{"label": 7, "width": 8}', None, 7, None),
        ("json", b'{"label": "7"}', "label", 7, None),
        ("json", b'{"label": [1, 2]}', None, -1, "has [1, 2] in 'json.label'"),
        ("json", b'{"class_id": 7}', None, -1, "has 7 in 'json.class_id'"),
        ("json", b'{"a": {"Kind": 7}}', "Kind", 7, None),
        ("meta.json", b'{"kind": 7}', "meta.json.kind", 7, None),
        ("json", b'{"caption": "a cat"}', None, -1, None),
        ("txt", b"7", "txt", 7, None),
    ],
)
@pytest.mark.slow
def test_labels(field, content, label_key, label, warning, tmp_path):
    pack(tmp_path / "a.tar", {"0.png": PNG[0], f"0.{field}": content, f"1.{field}": content, "1.png": PNG[1]})
    assert labels_of(read("native", tmp_path, options={"label_key": label_key})) == [label] * 2
    assert [warning in guess for guess in index_of(tmp_path, label_key=label_key).guesses] == [True] * bool(warning)


def test_a_whole_json_field_as_the_label_is_answered_with_its_values(tmp_path):
    pack(tmp_path / "a.tar", {"0.png": PNG[0], "0.json": b'{"kind": 3}'})
    with pytest.raises(DataError, match=r"has no 'json': it has json\.kind, png\."):
        index_of(tmp_path, label_key="json")


@pytest.mark.parametrize(
    ("members", "count", "warning"),
    [
        (labelled(2) | {"2.png": PNG[0]}, 3, "without 'cls' (1, such as '2'), which get the label -1"),
        (labelled(2) | {"2.cls": b"1", "2.webp": b""}, 2, "(1, such as '2'), which are left out"),
        ({f"{n}.png": PNG[0] for n in range(20)} | {"0.cls": b"1"}, 20, "the first samples have none"),
        ({"cat/0.png": PNG[0], "dog/0.png": PNG[1]}, 2, "has folders, which give no labels"),
    ],
)
def test_what_is_missing_gets_a_warning(members, count, warning, tmp_path):
    index = index_of(pack(tmp_path / "a.tar", members))
    assert index.sample_count == count and warning in index.guesses[0]


@pytest.mark.parametrize(
    ("members", "options", "message"),
    [
        ({"0.jpg": JPEG, "0.png": PNG[0]}, {}, "several candidates for the samples: jpg, png"),
        ({"img.1.jpg": JPEG, "img.2.jpg": JPEG}, {}, "all that follows the first dot"),
        ({"0.webp": b"RIFF"}, {}, "no JPEG, PNG or NPY field, only webp"),
        ({"0.png": PNG[0]}, {"key": "image"}, "has no 'image': it has png"),
        ({"0.png": PNG[0]}, {"label_key": "y"}, "has no 'y'"),
        ({"0.png": PNG[0]}, {"sample_axis": 1}, "Leave sample_axis unset"),
        ([("0.png", PNG[0]), ("0.PNG", PNG[0])], {}, "twice in a row"),
        ([("0.png", tarfile.SYMTYPE, "/photos/0.png")], {}, "--dereference"),
        ([("0.npy", tarfile.GNUTYPE_SPARSE, "")], {}, "sparse"),
        (labelled(2) | {"1.cls": b"0.5"}, {}, "the label '0.5' in '1.cls'"),
        (labelled(2) | {"1.cls": b"9" * 30}, {}, "Labels are whole numbers"),
        ({"0.png": PNG[0], "0.json": b'{"cls": 1}', "1.json": b"[" * 10**5}, {}, "'1.json' is not valid JSON"),
        ({"0.npy": npy(np.zeros(2, "u1")), "1.npy": npy(np.zeros(2, "f4"))}, {}, "Nothing is cast"),
        ({"0.npy": npy(np.zeros(99))[:-1]}, {}, "'0.npy', which is damaged"),
        ({"0.npy": npy(np.array(["text"]))}, {}, "'0.npy', which "),
        ({}, {}, "holds no samples"),
    ],
)
def test_refusals_name_the_shard_and_the_cause(members, options, message, tmp_path):
    with pytest.raises(DataError, match=r"/a\.tar ") as caught:
        index_of(pack(tmp_path / "a.tar", members), **options)
    assert message in str(caught.value)


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tgz"])
@pytest.mark.parametrize(("module", "tool"), [(gzip, "gzip"), (bz2, "bzip2"), (lzma, "xz")])
def test_compressed_shards_are_refused(name, module, tool, tmp_path):
    path = pack(tmp_path / name, labelled(2))
    path.write_bytes(module.compress(path.read_bytes()))
    with pytest.raises(DataError, match=f"{name} is compressed as a whole.*`{tool} -d`"):
        index_of(tmp_path)


@pytest.mark.parametrize("loader", ["native", "python"])
@pytest.mark.parametrize(
    ("shapes", "dtype", "order", "by_engine"),
    [
        ([(4, 5, 3)] * 3, "u2", "C", True),
        ([(4, 5), (4, 2), (4, 9)], ">f4", "C", True),
        ([()] * 3, "i8", "C", True),
        ([(2, 3), (1, 3)], "?", "C", True),
        ([(4, 5), (3, 2)], ">i4", "C", False),
        ([(4, 5)] * 2, "f8", "F", False),
    ],
)
@pytest.mark.slow
def test_arrays(loader, shapes, dtype, order, by_engine, tmp_path):
    arrays = [np.asarray(numbers(shape, "u1", seed), dtype, order) for seed, shape in enumerate(shapes)]
    pack(tmp_path / "a.tar", {f"{number}.depth.npy": npy(array) for number, array in enumerate(arrays)})
    assert_same(by_id(read(loader, tmp_path, 1)), [array.astype(array.dtype.newbyteorder("=")) for array in arrays])
    assert (not index_of(tmp_path).library_reasons) == by_engine


@pytest.mark.parametrize("loader", ["native", "python"])
def test_any_named_field_gives_its_bytes(loader, tmp_path):
    texts = [b"a cat", b"", b"two dogs"]
    pack(tmp_path / "a.tar", {f"{number}.txt": text for number, text in enumerate(texts)})
    assert [one.tobytes() for one in by_id(read(loader, tmp_path, 1, options={"key": "txt"}))] == texts[::2]
    assert "which are left out" in index_of(tmp_path, key="txt").guesses[0]


@pytest.mark.slow
def test_damage_to_the_framing_is_found(tmp_path):
    path, rng = pack(tmp_path / "a.tar", labelled(3), tarfile.PAX_FORMAT), np.random.default_rng(0)
    whole = path.read_bytes()
    with tarfile.open(path) as archive:
        headers, end = [at for one in archive for at in (one.offset, one.offset_data - 512)], archive.offset
    flips = [at + int(place) for at in headers for place in rng.choice([*range(148), *range(156, 512)], 10)]
    huge = tarfile.TarInfo("0.png")
    huge.size = 1 << 62
    for content in (
        *(whole[:size] for size in range(0, end + 1, 128)),
        *(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in flips),
        *(whole[:at] + bytes(512) + whole[at + 512 :] for at in headers),
        *(huge.tobuf(format) + whole for format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)),
        whole + whole,
    ):
        path.write_bytes(content)
        with pytest.raises(DataError, match=r"/a\.tar is damaged"):
            index_of(path)


def test_a_zeroed_end_is_not_a_shorter_shard(tmp_path):
    path = pack(tmp_path / "a.tar", {f"{n}.npy": npy(np.ones(999)) for n in range(9)})
    whole = path.read_bytes()
    path.write_bytes(whole[:20_000].ljust(len(whole), b"\0"))
    with pytest.raises(DataError, match="only zeros"):
        index_of(path)


@pytest.mark.parametrize(("blocks", "value"), [(20, 0), (2048, 0), (126, 1)])
def test_long_padding_is_no_damage(blocks, value, tmp_path):
    np.save(tmp_path / "0.npy", np.full(999, value))
    subprocess.run(["tar", "-b", str(blocks), "-cf", "a.tar", "0.npy"], cwd=tmp_path, check=True)
    assert index_of(tmp_path / "a.tar").sample_count == 1


@pytest.mark.parametrize("loader", ["native", "python"])
def test_damaged_shards_and_images_can_be_skipped(loader, tmp_path):
    pack(tmp_path / "b.tar", labelled(4) | {"1.png": PNG[1][:-20], "2.png": b""})
    with pytest.raises(DataError, match=r"b\.tar"):
        read(loader, tmp_path)
    os.truncate(pack(tmp_path / "a.tar", labelled(4)), 2000)
    with pytest.warns(UserWarning) as warned, ImagePipe(tmp_path, 4, loader=loader, on_error="skip") as pipe:
        assert sorted(next(pipe.epoch(0)).labels) == [0, 3, 3, 3]
    assert "a.tar is damaged" in str(warned[0].message)


@pytest.mark.parametrize("failing", range(1, 30, 3))
def test_a_failing_storage_is_no_damage(failing, tmp_path, monkeypatch):
    pack(tmp_path / "a.tar", labelled(8, PNG[0] + bytes(50_000)))
    real, calls = posix._PosixFile.read_ranges, []

    def read_ranges(file, ranges):
        calls.append(ranges)
        if len(calls) == failing:
            raise OSError(errno.EIO, "")
        return real(file, ranges)

    monkeypatch.setattr(posix._PosixFile, "read_ranges", read_ranges)
    with pytest.raises(StorageError, match="EIO"):
        open_index(tmp_path, skip_damaged=True, cache=False)


@pytest.mark.parametrize(
    ("is_local", "member_bytes", "count", "most_reads", "most_share"),
    [(False, 50_000, 400, 12, 1.1), (False, 2_000_000, 10, 12, 0.05), (True, 100_000, 200, 250, 0.1)],
)
def test_indexing_reads_over_small_members_and_jumps_over_large_ones(
    is_local, member_bytes, count, most_reads, most_share, tmp_path, monkeypatch
):
    path = pack(tmp_path / "a.tar", labelled(count, PNG[0] + bytes(member_bytes)), tarfile.PAX_FORMAT)
    reader, real, sizes = index_of(path).reader, posix._PosixFile.read_ranges, []

    def read_ranges(file, ranges):
        sizes.extend(map(len, pieces := real(file, ranges)))
        return pieces

    monkeypatch.setattr(posix, "_is_local", lambda folder: is_local)
    monkeypatch.setattr(posix._PosixFile, "read_ranges", read_ranges)
    assert reader.describe(str(path)).labels.tolist() == list(range(count))
    assert len(sizes) <= most_reads and sum(sizes) <= most_share * path.stat().st_size


def test_on_s3(s3, tmp_path):
    content = pack(tmp_path / "a.tar", labelled(400, PNG[0] + bytes(30_000))).read_bytes()
    for name in ("a-08.tar", "a-09.tar", "a-10.tar"):
        with storage_for(s3).publish(f"{s3}/{name}") as file:
            file.write(content)
    READS.take()
    index = open_index(s3 + "/a-{09..10}.tar")
    assert index.sample_count == 800 and READS.take().requests < 40
    open_index(s3 + "/a-{09..10}.tar")
    inspect_dataset(index)
    assert READS.take().received_bytes < len(content)  # neither walks a shard again
    for loader in ("native", "python"):
        batches = read(loader, s3, 100, access="sequential")
        assert labels_of(batches) == 3 * list(range(400))
        assert_same(by_id(batches), [pillow_pixels(PNG[0])] * 1200)


@pytest.mark.slow
@pytest.mark.parametrize("per_file", [1, 3])
@pytest.mark.parametrize(("content", "field"), [("photo", "jpg"), ("counts", "npy")])
def test_the_library_reads_generated_shards(content, field, per_file, tmp_path):
    size = {"record_length_bytes": 3000} if field == "jpg" else {"record_dims": (4, 5), "record_element_type": "uint16"}
    recipe = Recipe("webdataset", content, 4, num_samples_per_file=per_file, num_subfolders_train=2, **size)
    folder = ensure_dataset(recipe, tmp_path)
    samples = by_the_library(sorted(tmp_path.rglob("*.tar")))
    expected = [pillow_pixels(one[field]) if field == "jpg" else np.load(io.BytesIO(one[field])) for one in samples]
    for loader in ("native", "python"):
        assert_same(by_id(batches := read(loader, folder, 1)), expected)
        assert labels_of(batches) == [int(one["cls"]) for one in samples] == [0] * 2 * per_file + [1] * 2 * per_file


def test_which_files_of_a_folder_are_the_samples(tmp_path):
    for stem in ("00000", "00001"):  # as img2dataset leaves them
        pack(tmp_path / f"{stem}.tar", labelled(2))
        (tmp_path / f"{stem}.parquet").write_bytes(b"PAR1")
        (tmp_path / f"{stem}_stats.json").write_text("{}")
    index = index_of(tmp_path)
    assert (index.reader.name, index.sample_count, index.guesses) == ("webdataset", 4, ())
    assert "cls, png" in "\n".join(inspect_dataset(index).lines())
    (tmp_path / "0.png").write_bytes(PNG[0])
    assert "its 2 archives are left out. Give format=webdataset" in index_of(tmp_path).guesses[0]
    (tmp_path / "1.png").write_bytes(PNG[0])
    assert (index_of(tmp_path).reader.name, index_of(tmp_path).guesses) == ("png", ())
