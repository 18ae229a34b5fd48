"""TIFF files as tifffile, Pillow and OpenCV write them. The last two use libtiff."""

import errno
import io
import json
import random
import struct
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tifffile
from backend_helpers import LOADERS, by_id, epoch_of, loader_of, read
from files import numbers
from launch import run_command
from PIL import Image
from reading import assert_same

from dlio_imagepipe import ImagePipe
from dlio_imagepipe import transforms as T
from dlio_imagepipe.core.errors import ConfigError, DataError, StorageError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.inspection import inspect_dataset
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import ReadOptions, WriteOptions
from dlio_imagepipe.readers.tiff import TiffReader

ENGINE_ALONE = "the engine reads and decodes"
CODECS = (None, "lzw", "zlib", "deflate", "packbits", "zstd")


def write(path, array, **settings):
    tifffile.imwrite(path, array, **{"photometric": "minisblack", **settings})
    return path


def check(source, expected, route=ENGINE_ALONE, **options):
    """Both loaders give `expected`, and the engine's route says `route`. Returns the index."""
    for name in ("python", "native"):
        with loader_of(name, source, 1, options=options, read_threads=2) as loader:
            assert_same(by_id(epoch_of(loader)), list(expected))
    assert loader.route == route if route == ENGINE_ALONE else route in loader.route
    return loader.job.index


def set_tag(path, name, value, page=0, **settings):
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[page].tags[name].overwrite(value, **settings)


@pytest.mark.parametrize("seed", range(80))
@pytest.mark.slow
def test_any_way_of_storing_pages(seed, tmp_path):
    choose = random.Random(seed).choice
    dtype, channels = choose(["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"]), choose([(), (), (2,), (3,)])
    pages = numbers((choose([1, 1, 3]), choose([2, 16, 37]), choose([2, 32, 41]), *channels), dtype, seed)
    pages[:, 1:9] = pages[0, 0, 0]  # for the compressors' runs
    codec, planar = choose(CODECS), channels and choose([False, False, True])
    settings = {
        "compression": codec,
        "predictor": codec not in (None, "packbits") and choose([False, True]),
        "planarconfig": "separate" if planar else "contig" if channels else None,
        **choose([{}, {"rowsperstrip": 1}, {"rowsperstrip": 5}, {"tile": (16, 32)}]),
    }
    with tifffile.TiffWriter(path := tmp_path / "a.tif", bigtiff=choose([False, True]), byteorder=choose("<>")) as file:
        stored = np.moveaxis(pages, -1, 1) if planar else pages
        for part in choose([[stored], stored]):
            file.write(part, photometric="minisblack", metadata=None, **settings)
    check(path, pages)
    if len(pages) > 1:
        check(path, [pages], "tifffile locates", sample_axis=None)
    else:
        check(path, pages, "tifffile locates" if planar else "tifffile stands by", sample_axis=None)


@pytest.mark.parametrize("codec", ["raw", "tiff_lzw", "tiff_adobe_deflate", "packbits"])
def test_stacks_from_pillow(codec, tmp_path):
    """The pages fill LZW's table several times, with short strings and with long ones."""
    pages = np.stack([numbers((300, 200), "u2") >> shift for shift in (0, 14, 16)])
    first, *rest = map(Image.fromarray, pages)
    first.save(tmp_path / "a.tif", compression=codec, save_all=True, append_images=rest, strip_size=10**5)
    check(tmp_path, pages)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "channels"), [("u1", (3,)), ("u2", ()), ("u2", (3,)), ("f4", ())])
def test_images_from_opencv(dtype, channels, tmp_path):
    cv2 = pytest.importorskip("cv2")
    image = numbers((90, 70, *channels), dtype)
    cv2.imwrite(str(tmp_path / "a.tiff"), image[..., ::-1] if channels else image, [cv2.IMWRITE_TIFF_COMPRESSION, 5])
    assert "LZW with a predictor" in "".join(inspect_dataset(check(tmp_path, [image])).lines())
    check(tmp_path, [image], "tifffile stands by", sample_axis=None)


@pytest.mark.parametrize("loader", LOADERS)
def test_every_loader_keeps_the_depth(loader, tmp_path):
    pages = numbers((5, 20, 24), "u2")
    write(tmp_path / "a.tif", pages[:2], byteorder=">")
    write(tmp_path / "b.TIFF", pages[2:], compression="lzw", predictor=True, rowsperstrip=8)
    assert_same(by_id(read(loader, tmp_path, 2)), pages)


@pytest.mark.parametrize(
    ("dtype", "settings", "reason"),
    [
        ("u2", {"compression": "lzma"}, "LZMA compression"),
        ("u1", {"compression": "jpeg", "tile": (16, 16)}, "JPEG compression"),
        ("u2", {"bitspersample": 12}, "packed or reversed bits"),
        ("?", {}, "packed or reversed bits"),
        ("f4", {"compression": "zlib", "predictor": 34894}, "an unusual predictor"),
    ],
)
def test_results_name_what_needs_tifffile(dtype, settings, reason, tmp_path):
    path = write(tmp_path / "a.tif", (numbers((3, 20, 24), "u1") // 2).astype(dtype), **settings)
    check(path, expected := tifffile.imread(path), f"tifffile reads files with: {reason}")
    check(path, [expected], "tifffile reads each file's sample", sample_axis=None)


def test_pages_that_are_stored_in_different_ways(tmp_path):
    for page, codec in zip(pages := numbers((2, 8, 9), "u2"), (None, "zlib"), strict=True):
        write(tmp_path / "a.tif", page, compression=codec, append=True)
    check(tmp_path, pages, "stored in different ways")


def test_tiles_that_were_never_written_are_zero(tmp_path):
    tiles = iter([tile := numbers((16, 16), "u2"), None])
    write(tmp_path / "a.tif", tiles, shape=(16, 32), dtype="u2", tile=(16, 16), compression="zlib")
    check(tmp_path, [np.hstack([tile, 0 * tile])])


@pytest.mark.parametrize("codec", [None, "lzw"])
def test_a_last_strip_may_be_padded(codec, tmp_path):
    path = write(tmp_path / "a.tif", page := numbers((8, 9), "u2"), compression=codec, rowsperstrip=4, metadata=None)
    set_tag(path, "ImageLength", 6)
    check(path, [page[:6]])
    check(path, [page[:6]], "stands by", sample_axis=None)


@pytest.mark.parametrize(
    "settings",
    [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True, "compression": "zlib"}, {"truncate": True}],
)
@pytest.mark.slow
def test_stacks_keep_their_axes(settings, tmp_path):
    stack = numbers((4, 3, 2, 8, 9), "u2")
    path = write(tmp_path / "a.tif", stack, metadata={"axes": "TZCYX"}, **settings)
    assert "has the axes TZC" in check(path, stack).guesses[0]
    assert not check(path, np.moveaxis(stack, 1, 0), sample_axis=1).guesses
    check(path, [stack], "tifffile locates", sample_axis=None)
    with pytest.raises(DataError, match="would cut its pages"):
        open_index(path, options=ReadOptions(sample_axis=-1))


def test_metamorph_tags_only_its_first_plane(tmp_path):
    stack, tags = numbers((3, 8, 9), "u2"), [(33629, 5, 3, (1,) * 6, True)]
    path = write(tmp_path / "a.tif", stack, truncate=True, extratags=tags)
    set_tag(path, "ImageDescription", "")
    check(path, stack)


@pytest.mark.parametrize("truncated", [(True, True), (True, False), (False, True)])
def test_untagged_pages_among_several_series_are_not_lost(truncated, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for truncate in truncated:
            file.write(numbers((5, 8, 9), "u2"), truncate=truncate)
    with pytest.raises(DataError, match="several series"):
        open_index(tmp_path)


def test_a_page_split_off_a_stack_may_keep_its_metadata(tmp_path, monkeypatch):
    """As libtiff's tiffsplit leaves it."""
    monkeypatch.setattr("PIL.TiffImagePlugin.WRITE_LIBTIFF", True)
    page = numbers((8, 9), "u2")
    Image.fromarray(page).save(tmp_path / "a.tif", description="ImageJ=1.54f\nimages=24\nslices=24\n")
    check(tmp_path, [page])
    check(tmp_path, [page], "tifffile", sample_axis=None)


def test_broken_metadata_leaves_a_plain_stack(tmp_path):
    pages = numbers((4, 8, 9), "u2")
    check(write(tmp_path / "a.tif", pages, description="<?xml <OME></OME>", metadata=None), pages)


@pytest.mark.parametrize("kind", ["subifds", "marked", "unmarked"])
def test_pyramids_and_thumbnails_are_no_samples(kind, tmp_path):
    pages = numbers((2, 32, 48), "u2")
    small = {} if kind == "unmarked" else {"subfiletype": 1}
    with tifffile.TiffWriter(tmp_path / "a.tif", shaped=False) as file:
        file.write(numbers((6, 8, 3), "u1"), **small)
        for page in pages:
            file.write(page, tile=(16, 16), subifds=1 if kind == "subifds" else None)
            file.write(page[::2, ::2], **small)
    guesses = check(tmp_path, pages).guesses
    assert ["3 more left out" in guess for guess in guesses] == [True] * (kind == "unmarked")


def test_a_palette_is_not_applied(tmp_path):
    image = Image.fromarray(numbers((8, 9, 3), "u1")).quantize(7)
    image.save(tmp_path / "mask.tif")
    assert "has a palette" in check(tmp_path, [np.asarray(image)]).guesses[0]


def test_other_formats_come_first_with_a_warning(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "preview.png")
    write(tmp_path / "a.tif", numbers((2, 8, 9), "u2"))
    index = open_index(tmp_path)
    assert index.reader.name == "png" and "format=tiff" in index.guesses[0]
    assert open_index(tmp_path, format="tiff").sample_count == 2


@pytest.mark.parametrize(
    ("tiffs", "pictures", "format"), [(3, 1, "tiff"), (19, 9, "tiff"), (4, 2, "jpeg"), (30, 10, "jpeg")]
)
def test_a_few_previews_do_not_decide_the_format(tiffs, pictures, format, tmp_path):
    for number in range(tiffs):
        write(tmp_path / f"{number}.tif", numbers((8, 9), "u2"))
    for number in range(pictures):
        Image.new("RGB", (4, 4)).save(tmp_path / f"preview{number}.jpg")
    index = open_index(tmp_path)
    assert (index.reader.name, index.sample_count) == (format, tiffs if format == "tiff" else pictures)
    assert [("preview0.jpg" if format == "tiff" else "0.tif") in guess for guess in index.guesses] == [True]
    assert open_index(tmp_path, format="png").sample_count == pictures
    assert not open_index(tmp_path, format="tiff").guesses


def test_training_from_class_folders(tmp_path):
    images = numbers((2, 20, 24), "u2")
    for name, image in zip("ab", images, strict=True):
        (tmp_path / name).mkdir()
        write(tmp_path / name / "0.tif", image, compression="lzw")
    with ImagePipe(tmp_path, 2, transforms=[T.CenterCrop(10)], dtype="float32", shuffle=False) as pipe:
        (batch,) = pipe.epoch(0)
    assert batch.labels.tolist() == [0, 1]
    assert_same(batch.data, images[:, 5:15, 7:17].astype("f4"))


@pytest.mark.parametrize("decode", [True, False])
@pytest.mark.parametrize("codec", [None, "lzw"])
def test_the_engine_reads_only_the_samples_bytes(codec, decode, tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        for page in numbers((3, 40, 50), "u2"):
            file.write(page, compression=codec, rowsperstrip=7)
            file.write(page[::2], subfiletype=1)
    with tifffile.TiffFile(path) as file:
        needed = sum(sum(page.databytecounts) for page in file.pages[::2])
    with loader_of("native", path, 1, decode=decode) as loader:
        epoch_of(loader)
        assert loader.take_tally().bytes_read == loader.job.index.sample_bytes == needed


@pytest.mark.parametrize("compression", ["none", "gzip", "zstd"])
@pytest.mark.parametrize("per_file", [1, 3])
@pytest.mark.parametrize("dims", [(6, 5), (6, 5, 3), (6, 5, 1), (2, 6, 5)])
@pytest.mark.slow
def test_generated_files_hold_what_npy_does(dims, per_file, compression, tmp_path):
    settings = {"num_samples_per_file": per_file, "record_dims": dims, "record_element_type": "uint16"}
    frames = np.load(min(Path(ensure_dataset(Recipe("npy", "noise", 1, **settings), tmp_path / "npy")).rglob("*.npy")))
    folder = ensure_dataset(Recipe("tiff", "noise", 1, write=WriteOptions(compression), **settings), tmp_path / "tiff")
    frames = frames[..., 0] if dims[-1] == 1 else frames
    assert_same(tifffile.imread(min(Path(folder).rglob("*.tiff"))), frames)
    for loader in ("native", "python"):
        assert_same(by_id(read(loader, folder)), frames)


def test_a_page_needs_two_axes(tmp_path):
    with pytest.raises(ConfigError, match="a height and a width"):
        ensure_dataset(Recipe("tiff", "noise", 1, record_dims=(4,)), tmp_path)


def outcome(loader, path, **options):
    """The samples, or None if the file is refused by name."""
    try:
        return by_id(read(loader, path, 1, options=options, read_threads=1))
    except DataError as error:
        assert str(path) in str(error) and not isinstance(error, StorageError)
        return None


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"imagej": True, "truncate": True}, {"compression": "lzw", "tile": (16, 16)}])
def test_a_cut_file_is_refused_or_whole(settings, tmp_path):
    whole = write(tmp_path / "whole.tif", pages := numbers((3, 5, 6), "u2"), **settings).read_bytes()
    for size in range(0, len(whole), 7):
        (path := tmp_path / f"{size}.tif").write_bytes(whole[:size])
        if (found := outcome("native", path)) is not None:
            assert_same(found, pages)


@pytest.mark.slow
@pytest.mark.parametrize("codec", [None, "lzw", "zlib"])
def test_a_flipped_bit_is_refused_or_gives_one_result(codec, tmp_path):
    """TIFF has no checksum of its own, so many flips give another sound file."""
    page = numbers((5, 6), "u2")
    whole = write(tmp_path / "a.tif", page, compression=codec, rowsperstrip=3, metadata=None).read_bytes()
    for at, byte in enumerate(whole):
        (path := tmp_path / f"{at}.tif").write_bytes(whole[:at] + bytes([byte ^ 1 << at % 7]) + whole[at + 1 :])
        results = [outcome("python", path), outcome("native", path), outcome("native", path, sample_axis=None)]
        accepted = [result for result in results if result is not None]
        for result in accepted[1:]:
            assert_same(result, accepted[0])


@pytest.mark.parametrize("options", [{}, {"sample_axis": None}])
def test_a_zeroed_end_is_not_a_shorter_stack(options, tmp_path):
    for page in numbers((4, 8, 9), "u2"):
        path = write(tmp_path / "a.tif", page, append=True)
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2 - 20].ljust(len(whole), b"\0"))
    with pytest.raises(DataError, match="page 2 has no tags"):
        read("native", path, 1, options=options)


def declare_huge(side, path):
    for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
        set_tag(path, name, side, dtype="I")


def link_to_itself(path):
    with tifffile.TiffFile(path) as file:
        at, first = file.pages.next_page_offset, file.pages.first.offset
    whole = path.read_bytes()
    path.write_bytes(whole[:at] + struct.pack("<I", first) + whole[at + 4 :])


@pytest.mark.parametrize("options", [{}, {"sample_axis": None}])
@pytest.mark.parametrize("loader", ["native", "python"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: Image.new("L", (4, 4)).save(path, "PNG"), "is no TIFF"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "its pages need"),
        (partial(declare_huge, 60_000), "cannot hold a page"),
        (partial(declare_huge, 2**31), "past the limit"),
        (link_to_itself, "an earlier one again"),
    ],
)
@pytest.mark.slow
def test_damage_is_named_or_skipped(damage, cause, loader, options, tmp_path):
    page = numbers((8, 9), "u2")
    write(tmp_path / "a.tif", page)
    damage(write(tmp_path / "b.tif", page + 1, compression="lzw"))
    with pytest.raises(DataError, match=rf"b\.tif.*{cause}"), ImagePipe(tmp_path, 1, loader=loader, **options) as pipe:
        list(pipe.epoch(0))
    with pytest.warns(match=r"b\.tif"), ImagePipe(tmp_path, 1, loader=loader, on_error="skip", **options) as pipe:
        assert_same([batch.data[0] for batch in pipe.epoch(0)], [page] * len(pipe))


@pytest.mark.parametrize("settings", [{"imagej": True}, {"ome": True, "compression": "lzw", "rowsperstrip": 2}])
def test_a_failing_read_is_never_taken_for_damage(settings, tmp_path):
    whole = write(tmp_path / "a.tif", stack := numbers((2, 2, 5, 6), "u2"), **settings).read_bytes()

    class Failing(io.RawIOBase):
        def __init__(self, sound_reads):
            self.left, self.content = sound_reads, io.BytesIO(whole)
            self.seek, self.tell = self.content.seek, self.content.tell

        def readinto(self, buffer):
            self.left -= 1
            if self.left == -1:
                raise OSError(errno.EIO, "failed")
            return self.content.readinto(buffer)

    for sound_reads in range(1000):
        file = Failing(sound_reads)
        try:
            with TiffReader(ReadOptions(sample_axis=None)).open("a.tif", lambda _, file=file: file, None) as read_span:
                assert_same(read_span(0, 1).data, [stack])
        except StorageError:
            continue
        if file.left >= 0:
            break
    assert 10 < sound_reads < 999


@pytest.mark.parametrize("per_file", [1, 3])
def test_on_s3(per_file, s3, tmp_path):
    recipe = Recipe("tiff", "noise", 2, num_samples_per_file=per_file, record_dims=(8, 9), write=WriteOptions("gzip"))
    expected = by_id(read("python", ensure_dataset(recipe, tmp_path)))
    for loader in ("native", "python"):
        assert_same(by_id(read(loader, ensure_dataset(recipe, s3))), expected)


@pytest.mark.slow
def test_the_command_says_how_it_read_the_files(tmp_path):
    path = write(tmp_path / "a.tif", numbers((16, 20, 24), "u2"), compression="lzw")
    settings = ("workload=detector", "output=out", "loader=native", "workload.reader.batch_size=2")
    done = run_command(f"data={path}", *settings, ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["dataset"]["format"], summary["setup"]["route"]) == ("tiff", ENGINE_ALONE)
