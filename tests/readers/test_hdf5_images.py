"""JPEG and PNG files in a variable-length HDF5 dataset. h5py and Pillow are the oracles."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from backend_helpers import LOADERS, by_id, epoch_of, loader_of, pillow_pixels, read
from files import encoded_image
from launch import run_command
from reading import assert_same

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.core.errors import DataError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.inspection import inspect_dataset
from dlio_imagepipe.dataset.recipe import Recipe
from dlio_imagepipe.readers.base import ReadOptions
from dlio_imagepipe.readers.hdf5 import Hdf5Reader

IMAGES, PIXELS = zip(*(encoded_image("PNG", seed=seed) for seed in range(5)), strict=True)


def write(path, images=IMAGES, key="images", file_settings=None, **storage):
    with h5py.File(path, "w", **file_settings or {}) as file:
        dataset = file.create_dataset(key, (len(images),), h5py.vlen_dtype(np.uint8), **storage)
        for number, image in enumerate(images):
            dataset[number] = np.frombuffer(image, np.uint8)
        file["labels"] = np.arange(len(images)) * 3
    return path


def located(path):
    stored, layout = path.read_bytes(), Hdf5Reader(ReadOptions("images")).describe(str(path)).layout
    return [stored[offset : offset + size] for offset, size in layout.ranges(0, layout.count)]


@pytest.mark.parametrize("loader", LOADERS)
def test_every_loader_gives_the_pixels_and_labels(loader, tmp_path):
    write(tmp_path / "a.h5")
    assert_same(by_id(batches := read(loader, tmp_path)), PIXELS)
    assert all((batch.labels == 3 * batch.ids).all() for batch in batches)


@pytest.mark.parametrize("file_settings", [{}, {"libver": "latest"}, {"userblock_size": 1024}])
@pytest.mark.parametrize(
    "storage",
    [{}, {"chunks": (7,), "maxshape": (None,)}, {"compression": "gzip"}, {"compression": "lzf"}],
)
@pytest.mark.slow
def test_the_ranges_hold_what_h5py_reads(file_settings, storage, tmp_path):
    random = np.random.default_rng(0)
    lengths = (2 ** random.uniform(0, 17, 200)).astype(int) - 1
    path = write(tmp_path / "a.h5", list(map(random.bytes, lengths)), file_settings=file_settings, **storage)
    with h5py.File(path, "a") as file:  # Replaced elements lie out of order, and leave unused objects behind.
        for number in random.integers(200, size=40):
            file["images"][number] = random.integers(256, size=random.integers(2, 9000), dtype=np.uint8)
        expected = [element.tobytes() for element in file["images"]]
    assert located(path) == expected


@pytest.mark.parametrize("decode", [True, False])
def test_the_engine_reads_only_the_images(decode, tmp_path):
    write(tmp_path / "a.h5", images := [encoded_image("JPEG", size=(8 + n, 9), seed=n)[0] for n in range(4)])
    with loader_of("native", tmp_path, 1, decode=decode) as loader:
        batches = epoch_of(loader)
        assert "h5py" not in loader.route and loader.job.index.guesses == ()
        assert loader.take_tally().bytes_read == loader.job.index.sample_bytes == sum(map(len, images))
    if decode:
        assert_same(by_id(batches), list(map(pillow_pixels, images)))


def test_h5py_reads_shuffled_references_and_linked_images(tmp_path):
    assert_same(by_id(read("native", write(tmp_path / "data.h5", compression="gzip", shuffle=True))), PIXELS)
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file["images"] = h5py.ExternalLink("data.h5", "images")
    assert "linked files" in open_index(tmp_path / "master.h5").library_reasons[0]
    assert_same(by_id(read("native", tmp_path / "master.h5")), PIXELS)


def test_the_images_are_found_beside_other_datasets(tmp_path):
    with h5py.File(path := write(tmp_path / "a.h5", key="train/jpeg"), "a") as file:
        file["filenames"], file["weights"], file["bbox"] = list("abcde"), np.ones(5), np.ones((5, 4))
    assert open_index(path).reader.options.key == "train/jpeg"
    assert "uint8 from PNG" in "\n".join(inspect_dataset(open_index(path)).lines())


def test_other_bytes_and_other_files_are_named(tmp_path):
    with pytest.raises(DataError, match=r"b\.h5 holds no numeric samples.*no JPEG or PNG"):
        open_index(write(tmp_path / "b.h5", [b"GIF89a", b"text"]))
    write(tmp_path / "a.h5")
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["images"], file["labels"] = np.zeros((2, 4, 4, 3), np.uint8), [0, 1]
    with pytest.raises(DataError, match="holds encoded images, but"):
        open_index(tmp_path)


def test_what_decoding_drops_gets_a_warning(tmp_path):
    write(tmp_path / "a.h5", [encoded_image("PNG", mode="RGBA")[0]] * 2)
    assert "transparency" in open_index(tmp_path).guesses[0]


@pytest.mark.parametrize("loader", ["native", "python"])
@pytest.mark.parametrize("bad", [b"", IMAGES[0][:-30]], ids=["empty", "cut"])
def test_a_bad_image_is_named_or_skipped(loader, bad, tmp_path):
    write(tmp_path / "a.h5", [bad, *IMAGES[1:]])
    with pytest.raises(DataError, match=r"a\.h5"):
        read(loader, tmp_path)
    assert_same(by_id(read(loader, tmp_path, on_error="skip")), PIXELS[1:])


@pytest.mark.parametrize("storage", [{}, {"chunks": (4,)}])
def test_a_huge_claimed_length_is_refused(storage, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("images", (1 << 34,), h5py.vlen_dtype(np.uint8), **storage)
    with pytest.raises(DataError, match=r"a\.h5 is damaged.*never written"):
        open_index(tmp_path)


def test_damage_to_references_or_heap_is_named_or_changes_nothing(tmp_path):
    images = [bytes([number]) * 21 for number in range(1, 4)]
    whole = (path := write(tmp_path / "a.h5", images)).read_bytes()
    with h5py.File(path) as file:
        references, heap = file["images"].id.get_offset(), whole.index(b"GCOL")
    headers = [heap, *range(heap + 16, heap + 16 + 4 * 40, 40)]
    places = [*range(references, references + 48), *(at + step for at in headers for step in range(16))]
    flips = [whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :] for at in places for bit in (4, 128)]
    for content in [*flips, *(whole[:size] for size in range(0, len(whole), 512))]:
        path.write_bytes(content)
        try:
            assert located(path) == images
        except DataError as error:
            assert str(path) in str(error)


@pytest.mark.parametrize("per_file", [1, 3])
@pytest.mark.parametrize("content", ["photo", "noise"])
@pytest.mark.slow
def test_generated_files_hold_the_jpeg_files(content, per_file, tmp_path):
    settings = {"record_length_bytes": 3000, "num_subfolders_train": 2}
    files = sorted(Path(ensure_dataset(Recipe("jpeg", content, 6, **settings), tmp_path / "jpeg")).rglob("*.jpeg"))
    recipe = Recipe("hdf5_images", content, 6 // per_file, num_samples_per_file=per_file, **settings)
    folder, stored = ensure_dataset(recipe, tmp_path / "hdf5"), []
    for path in sorted(Path(folder).rglob("*.hdf5")):
        with h5py.File(path) as file:
            stored += [image.tobytes() for image in file["images"]]
    assert sorted(stored) == sorted(map(Path.read_bytes, files))
    for arguments in ({}, {"format": "hdf5"}, {"loader": "python"}, {"format": "hdf5_images"}):
        with ImagePipe(folder, 1, **arguments) as pipe:
            assert_same(by_id(batches := list(pipe.epoch(0))), list(map(pillow_pixels, stored)))
        assert all(batch.labels == batch.ids // 3 for batch in batches)


def test_on_s3(s3, tmp_path):
    recipe = Recipe("hdf5_images", "noise", 2, num_samples_per_file=3, record_dims=(16, 24))
    expected = by_id(read("python", ensure_dataset(recipe, tmp_path)))
    for loader in ("native", "python"):
        assert_same(by_id(read(loader, ensure_dataset(recipe, s3))), expected)


@pytest.mark.slow
def test_the_command_generates_and_reads_them(tmp_path):
    dataset = ("num_files_train=2", "num_samples_per_file=8", "num_subfolders_train=2", "record_length_bytes=5000")
    overrides = ("workload=resnet50", "format=hdf5_images", "loader=native", "workload.reader.batch_size=2")
    done = run_command(*overrides, *(f"workload.dataset.{key}" for key in dataset), "output=out", cwd=tmp_path, ranks=2)
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["dataset"]["format"], summary["setup"]["route"]) == ("hdf5_images", "the engine reads and decodes")
