"""`keep_depth`: PNG images arrive with their own bits and channels."""

import json

import numpy as np
import pytest
from backend_helpers import FRAMEWORKS, LOADERS, assert_close, by_id, require
from files import encoded_image, numbers, write_records
from files.images import PNG_DEPTHS, PNG_KINDS, png_file
from launch import run_command
from PIL import Image
from reading import assert_same

from dlio_imagepipe import ImagePipe
from dlio_imagepipe import transforms as T
from dlio_imagepipe.core.errors import ConfigError, DataError

pytestmark = pytest.mark.filterwarnings("ignore:Images .* have transparency", "error:.*16 bits")
BOTH = ("native", "python")


def kept(source, loader="native", **options):
    require(loader)
    with ImagePipe(source, 1, loader=loader, keep_depth=True, **options) as pipe:
        return by_id(pipe.epoch(0))


def deep_images(folder, count=3):
    for number, pixels in enumerate(images := numbers((count, 20, 24), "u2")):
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return images


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(("kind", "bits"), [(kind, bits) for kind in PNG_DEPTHS for bits in PNG_DEPTHS[kind]])
@pytest.mark.slow
def test_every_kind_of_png(kind, bits, interlaced, tmp_path):
    (pixels,) = png_file(tmp_path, kind, bits, interlaced).samples
    if bits == 16:
        pixels = np.random.default_rng(bits).integers(0, 1 << bits, (11, 13, PNG_KINDS[kind][1])).astype("u2")
    expected = pixels[..., 0] if kind.startswith("grey") else pixels[..., :3]
    for loader in BOTH:
        assert_same(kept(tmp_path, loader), [expected])
        assert_same(kept(tmp_path, loader, transforms=[T.CenterCrop(5)]), [expected[3:8, 4:9]])


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("in_records", [False, True])
def test_each_loader_honours_it_or_refuses(loader, in_records, tmp_path):
    images, source = deep_images(tmp_path), tmp_path
    if in_records:
        records = [{"image/encoded": path.read_bytes()} for path in sorted(tmp_path.iterdir())]
        write_records(source := tmp_path / "a.tfrecord", records)
    if loader in FRAMEWORKS:
        with pytest.raises(ConfigError, match="cannot honour keep_depth"):
            kept(source, loader)
    else:
        assert_same(kept(source, loader), images)


@pytest.mark.parametrize("loader", BOTH)
def test_transforms_see_all_bits(loader, tmp_path):
    images = deep_images(tmp_path)
    assert_same(kept(tmp_path, loader, dtype="int32"), images.astype("i4"))
    found = kept(tmp_path, loader, transforms=[T.Resize((9, 11)), T.Normalize(1000, 2)])
    for sample, image in zip(found, images, strict=True):
        resized = np.asarray(Image.fromarray(image.astype("f4")).resize((11, 9), Image.Resampling.BILINEAR))
        assert_close(sample, (resized - 1000) / 2, most=0.51)


def test_a_narrow_dtype_is_warned_of(tmp_path):
    deep_images(tmp_path)
    with pytest.warns(match="stored as uint16"):
        kept(tmp_path, dtype="uint8")


@pytest.mark.parametrize("loader", BOTH)
def test_an_image_of_another_kind_is_never_skipped(loader, tmp_path):
    deep_images(tmp_path)
    (tmp_path / "9.jpg").write_bytes(encoded_image()[0])
    with pytest.raises(DataError, match=r"9\.jpg: it is 8-bit RGB, but the dataset's first image is 16-bit grey"):
        kept(tmp_path, loader, on_error="skip")


@pytest.mark.parametrize("loader", BOTH)
def test_a_damaged_first_image_decides_nothing(loader, tmp_path):
    images = deep_images(tmp_path, 2)
    (tmp_path / "0.png").write_bytes(encoded_image("PNG")[0][:-20])
    with pytest.raises(DataError, match=r"0\.png"):
        kept(tmp_path, loader)
    with pytest.warns(match=r"0\.png"):
        assert_same(kept(tmp_path, loader, on_error="skip"), [images[1]])


@pytest.mark.slow
def test_the_command(tmp_path):
    (data := tmp_path / "images").mkdir()
    deep_images(data, 8)
    settings = ("workload=detector", f"data={data}", "workload.dataset.keep_depth=true")
    assert "uint16 from PNG" in run_command(*settings, "task=inspect", cwd=tmp_path).stdout
    done = run_command(*settings, "output=out", "workload.reader.batch_size=2", ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "out/summary.json").read_text())["per_epoch"][0]["decoded_bytes"] == 8 * 20 * 24 * 2
