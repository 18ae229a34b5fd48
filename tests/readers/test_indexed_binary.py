"""DLIO's indexed binary files, and Megatron's .bin with its .idx."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from backend_helpers import LOADERS, by_id, loader_of, read
from files import encoded_image
from launch import run_command
from PIL import Image
from reading import assert_same

from dlio_imagepipe import ImagePipe
from dlio_imagepipe.core.errors import ConfigError, DataError
from dlio_imagepipe.dataset.generate.ensure import ensure_dataset
from dlio_imagepipe.dataset.index import open_index
from dlio_imagepipe.dataset.inspection import inspect_dataset
from dlio_imagepipe.dataset.recipe import Recipe

FORMATS = ("indexed_binary", "mmap_indexed_binary", "megatron")


def sequences(lengths, dtype="u1"):
    rng = np.random.default_rng(0)
    return [rng.integers(1, 120, length).astype(dtype) for length in lengths]


def write_dlio(path, samples, offsets=None):
    sizes = [sample.nbytes for sample in samples]
    offsets = np.cumsum([0, *sizes])[:-1] if offsets is None else offsets
    path.write_bytes(b"".join(samples))
    Path(f"{path}.off.idx").write_bytes(struct.pack(f"{len(sizes)}Q", *offsets))
    Path(f"{path}.sz.idx").write_bytes(struct.pack(f"{len(sizes)}Q", *sizes))
    return path


def write_megatron(path, samples, multimodal=False):
    count, code = len(samples), {"uint8": 1, "int32": 4, "uint16": 8}[samples[0].dtype.name]
    offsets = np.cumsum([0, *(sample.nbytes for sample in samples)])[:-1]
    path.write_bytes(b"".join(samples))
    index = struct.pack(f"<QBQQ{count}i{count}q2q", 1, code, count, 2, *map(len, samples), *offsets, 0, count)
    path.with_suffix(".idx").write_bytes(b"MMIDIDX\0\0" + index + bytes(count * multimodal))
    return path


def write(format, folder, samples, stem="a"):
    if format == "megatron":
        return write_megatron(folder / f"{stem}.bin", samples)
    return write_dlio(folder / f"{stem}.{format}", samples)


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize(("format", "dtype"), [("indexed_binary", "u1"), ("megatron", "u2")])
def test_every_loader_gives_the_samples(loader, format, dtype, tmp_path):
    samples = sequences([6, 6, 6, 3, 9, 1, 4], dtype)
    write(format, tmp_path, samples[:3], "alike")
    write(format, tmp_path, samples[3:], "ragged")
    assert_same(by_id(read(loader, tmp_path, 1)), samples)


@pytest.mark.parametrize("loader", ["native", "python"])
def test_bytes_only_runs_read_each_byte_once(loader, tmp_path):
    samples = sequences([5, 900, 17, 300, 2], "i4")
    write_megatron(tmp_path / "a.bin", samples, multimodal=True)
    with loader_of(loader, tmp_path, 2, decode=False) as opened:
        assert sum(len(batch.ids) for batch in opened.stream(0, 0)) == 5
        assert opened.take_tally().bytes_read == 4 * 1224
    assert "Documents" in "\n".join(inspect_dataset(open_index(tmp_path)).lines())


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("per_file", [1, 3])
def test_generated_files_are_those_that_the_formats_define(format, per_file, tmp_path):
    settings = {"num_samples_per_file": per_file, "record_dims": (4, 5), "record_element_type": "uint16"}
    frames = np.load(min(Path(ensure_dataset(Recipe("npy", "noise", 1, **settings), tmp_path / "npy")).rglob("*.npy")))
    samples = list(frames.reshape(per_file, -1).view("u2" if format == "megatron" else "u1"))
    folder = Path(ensure_dataset(Recipe(format, "noise", 1, **settings), tmp_path / "ours"))
    expected = write(format, tmp_path, samples, "img_0_of_1")
    for path in (folder / "train").iterdir():
        same = 18 if path.suffixes == [".idx"] else None  # the documents differ
        assert path.read_bytes()[:same] == expected.with_name(path.name).read_bytes()[:same]
    for loader in ("native", "python"):
        assert_same(by_id(read(loader, folder)), samples)


@pytest.mark.parametrize("format", FORMATS)
def test_inspecting_leaves_index_files_out_of_the_sizes(format, tmp_path):
    write(format, tmp_path, sequences([300, 300]), "a")
    write(format, tmp_path, sequences([400, 400]), "b")
    (line,) = (line for line in inspect_dataset(open_index(tmp_path)).lines() if line.startswith("File sizes"))
    assert line.endswith(" 600 B to 800 B, median 700 B, mean 700 B +/- 100 B")


def test_megatrons_prefix_leads_to_the_file(tmp_path):
    write("megatron", tmp_path, sequences([3]))
    with pytest.raises(DataError, match=r"a does not exist. Give .*/a\.bin, or its folder"):
        open_index(tmp_path / "a")


def test_megatron_has_no_code_for_some_types(tmp_path):
    with pytest.raises(ConfigError, match="tokens of uint32"):
        ensure_dataset(Recipe("megatron", "noise", 1, record_dims=(4,), record_element_type="uint32"), tmp_path)


def test_offsets_that_start_again_are_mended(tmp_path):
    samples = sequences([4] * 7)
    write_dlio(tmp_path / "a.indexed_binary", samples, offsets=[0, 4, 8, 0, 4, 8, 0])
    assert "start again at 0 after 12 bytes" in open_index(tmp_path).guesses[0]
    assert_same(by_id(read("native", tmp_path)), samples)


def test_empty_sequences_are_left_out_with_a_warning(tmp_path):
    samples = sequences([0, 3, 0, 5], "u2")
    write_megatron(tmp_path / "a.bin", samples)
    assert "2 empty samples" in open_index(tmp_path).guesses[0]
    assert_same(by_id(read("native", tmp_path, 1)), samples[1::2])


@pytest.mark.parametrize("format", ["indexed_binary", "megatron"])
def test_a_changed_index_file_renews_the_cached_index(format, tmp_path):
    (data := tmp_path / "data").mkdir()
    write(format, data, sequences([6, 6]))
    assert open_index(data).sample_count == 2
    write(format, tmp_path, sequences([4, 4, 4]))
    for index in tmp_path.glob("*.idx"):
        shutil.copy(index, data)
    assert open_index(data).sample_count == 3


@pytest.mark.parametrize("format", ["indexed_binary", "megatron"])
@pytest.mark.slow
def test_damage_is_refused_or_changes_no_sample_unnoticed(format, tmp_path):
    samples = sequences([3, 9, 5])
    path = write(format, tmp_path, samples)
    for victim in sorted(tmp_path.iterdir()):
        whole = victim.read_bytes()
        flips = [
            whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :] for at in range(len(whole)) for bit in (1, 128)
        ]
        for content in [*(whole[:size] for size in range(0, len(whole), 4)), *(flips if victim != path else ())]:
            victim.write_bytes(content)
            try:
                index = open_index(path, cache=False)
            except DataError as error:
                assert str(path) in str(error)
            else:  # A shorter last sample gets a warning. Nothing can tell that uint8 has become int8.
                assert index.guesses or (index.sample_count, index.sample_bytes) == (3, 17)
        victim.write_bytes(whole)


@pytest.mark.parametrize("format", ["indexed_binary", "megatron"])
def test_a_file_without_its_index_is_named_or_skipped(format, tmp_path):
    write(format, tmp_path, sequences([4, 4]), "a")
    write(format, tmp_path, sequences([4, 4, 4]), "b")
    min(tmp_path.glob("a*.idx")).unlink()
    with pytest.raises(DataError, match=r"/a\.\w+ has no a.*\.idx beside it"):
        open_index(tmp_path)
    assert open_index(tmp_path, skip_damaged=True).sample_count == 3


@pytest.mark.parametrize("size", [1 << 40, (1 << 63) - 1, (1 << 64) - 1])
def test_a_huge_claimed_size_is_refused(size, tmp_path):
    path = write("indexed_binary", tmp_path, sequences([4, 4]))
    Path(f"{path}.sz.idx").write_bytes(struct.pack("2Q", size, size))
    with pytest.raises(DataError, match=r"a\.indexed_binary is damaged"):
        open_index(tmp_path)


@pytest.mark.parametrize("loader", ["native", "python"])
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.slow
def test_a_pipe_trains_from_encoded_images(loader, format, tmp_path):
    images, pixels = zip(*(encoded_image("PNG", seed=seed) for seed in range(4)), strict=True)
    path = write(format, tmp_path, [np.frombuffer(image, "u1") for image in images])
    for source in (tmp_path, path, [path]):
        with ImagePipe(source, 2, loader=loader) as pipe:
            assert_same(by_id(pipe.epoch(0)), pixels)


def test_a_bin_file_is_one_image_only_without_an_index(tmp_path):
    images, pixels = zip(*(encoded_image("PNG", seed=seed) for seed in range(4)), strict=True)
    (tmp_path / "a.bin").write_bytes(images[0])
    assert open_index(tmp_path).reader.name == "png"
    write_dlio(tmp_path / "a.bin", [np.frombuffer(image, "u1") for image in images])
    with ImagePipe(tmp_path, 2) as pipe:
        assert_same(by_id(pipe.epoch(0)), pixels)


def test_a_bin_file_beside_images_is_no_sample(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    for name in ("weights.bin", "more.bin"):
        (tmp_path / name).write_bytes(bytes(8))
    index = open_index(tmp_path)
    assert (index.reader.name, index.file_count, index.guesses) == ("png", 1, ())


@pytest.mark.parametrize("format", ["indexed_binary", "megatron"])
def test_on_s3(format, s3, tmp_path):
    recipe = Recipe(format, "noise", 2, num_samples_per_file=3, record_length_bytes=64)
    expected = by_id(read("python", ensure_dataset(recipe, tmp_path)))
    for loader in ("native", "python"):
        assert_same(by_id(read(loader, ensure_dataset(recipe, s3))), expected)


@pytest.mark.slow
def test_the_command_says_how_it_read_the_files(tmp_path):
    (data := tmp_path / "data").mkdir()
    write("mmap_indexed_binary", data, sequences([4096] * 16))
    done = run_command("workload=detector", f"data={data}", "output=out", "workload.reader.batch_size=2", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["dataset"]["format"] == "mmap_indexed_binary"
    assert "not mapped into memory" in summary["setup"]["route"]
