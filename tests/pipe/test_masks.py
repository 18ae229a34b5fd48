"""A mask goes wherever its sample goes, and gains no value but 0."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from library_helpers import batches, image_tree, joined
from PIL import Image

from dlio_imagepipe import DataError
from dlio_imagepipe import transforms as T

SIDES = st.tuples(st.integers(3, 30), st.integers(3, 30))
EXACT = st.one_of(
    st.builds(T.CenterCrop, SIDES),
    st.builds(T.RandomCrop, SIDES, st.just(True)),
    st.just(T.RandomFlip()),
    st.just(T.RandomRotation(3, "nearest")),
    st.just(T.Projective((0.9, 0.21, -1.3, -0.11, 1.1, 0.7, 0.003, -0.002), "nearest")),
)


def paired(folder, samples, masks, transforms, **options):
    np.savez(folder / "pairs", samples=samples, masks=masks)
    options |= {"batch_size": len(samples), "sample_axis": 0, "target_key": "masks", "transforms": transforms}
    (batch,) = batches(folder / "pairs.npz", **options)
    return batch


def numbered(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.int32).reshape(shape)


@settings(max_examples=40)
@given(st.lists(EXACT, min_size=1, max_size=4), SIDES, st.integers(0, 99))
@pytest.mark.slow
def test_a_mask_equal_to_its_sample_stays_so(tmp_path_factory, transforms, sides, seed):
    values = numbered(4, *sides)
    batch = paired(tmp_path_factory.mktemp("pairs"), values, values, transforms, seed=seed, epoch=seed % 3)
    np.testing.assert_array_equal(batch.targets, batch.data, strict=True)


@pytest.mark.parametrize("size", [(7, 9), (41, 53), (21, 5)])
def test_resizing_is_pillows_nearest_neighbour(tmp_path, size):
    masks = numbered(3, 21, 31)
    batch = paired(tmp_path, masks, masks, [T.Resize(size)], shuffle=False)
    expected = [Image.fromarray(mask).resize(size[::-1], Image.Resampling.NEAREST) for mask in masks]
    np.testing.assert_array_equal(batch.targets, np.stack(expected), strict=True)


@pytest.mark.parametrize(
    "transforms",
    [
        [T.RandomResizedCrop((17, 23), scale=(0.3, 1)), T.RandomFlip()],
        [T.RandomRotation(1, fill=np.nan), T.RandomCrop(20)],
        [T.Normalize(0, 1), T.Resize(55), T.RandomCrop(31), T.RandomFlip()],
    ],
)
def test_each_mask_pixel_comes_from_where_the_samples_does(tmp_path, transforms):
    """The samples hold their own coordinates, which interpolation keeps. The masks hold each pixel's number."""
    coordinates = np.broadcast_to(np.stack(np.mgrid[:40, :50], -1).astype(np.float32), (16, 40, 50, 2))
    batch = paired(tmp_path, coordinates, np.broadcast_to(numbered(40, 50), (16, 40, 50)), transforms)
    errors = np.stack(np.divmod(batch.targets - 1, 50), -1) - batch.data
    inside = ~np.isnan(errors)
    assert inside.mean() > 0.7 and np.abs(errors[inside]).max() < 0.75
    assert abs(errors[inside].mean()) < 0.05


def test_value_transforms_and_the_fill_leave_a_mask_alone(tmp_path):
    masks = np.random.default_rng(0).choice(np.array([3, 200], np.uint8), (4, 20, 20))
    transforms = [T.Normalize(5, 2), T.RandomRotation((0.5, 0.9), fill=77), T.Resize(33)]
    batch = paired(tmp_path, masks, masks, transforms, dtype="float16")
    assert (batch.data.dtype, batch.targets.dtype) == (np.float16, np.uint8)
    assert np.unique(batch.targets).tolist() == [0, 3, 200]


def test_channels_come_first_in_both_or_in_neither(tmp_path):
    values = numbered(4, 9, 8, 7, 2)
    batch = paired(tmp_path, values[..., 0], values[..., :3, 0], [T.RandomCrop(5)], layout="NCHW")
    np.testing.assert_array_equal(batch.targets, batch.data[:, :3])
    batch = paired(tmp_path, values, values[..., 1], [T.RandomCrop((5, 4, 3)), T.RandomFlip()], layout="NCHW")
    np.testing.assert_array_equal(batch.targets, batch.data[..., 1])


def test_a_matrix_passes_unchanged_only_if_no_transform_moves_pixels(tmp_path):
    samples, matrices = numbered(4, 9, 8), numbered(4, 3, 3)
    batch = paired(tmp_path, samples, matrices, [T.Normalize(0, 1)])
    np.testing.assert_array_equal(batch.targets, matrices[batch.ids])
    with pytest.raises(DataError, match=r"shape \(3, 3\), but its sample .* \(9, 8\)"):
        paired(tmp_path, samples, matrices, [T.RandomFlip()])


@pytest.mark.filterwarnings("ignore:.*is read as")
def test_arrays_of_many_sizes(tmp_path):
    for number in range(6):
        values = numbered(10 + number, 20 - number)
        np.savez(tmp_path / str(number), image=values, mask=-values)
    parts = batches(tmp_path, batch_size=3, sample_axis=None, target_key="mask", transforms=[T.RandomCrop(6)])
    np.testing.assert_array_equal(joined(parts, "targets"), -joined(parts, "data"))


@pytest.mark.parametrize("loader", ["native", "python", "tf_native", "pytorch", "tensorflow", "dali"])
def test_every_loader_moves_its_photos_as_the_masks_move(tmp_path, loader):
    (tmp_path / "masks").mkdir()
    for photo in image_tree(tmp_path / "images", 12, "png"):
        Image.open(photo).getchannel("B").save(tmp_path / "masks" / photo.name)
    options = {"loader": loader, "targets": tmp_path / "masks", "transforms": [T.RandomCrop(24), T.RandomFlip()]}
    parts = batches(tmp_path / "images", 2, 1, batch_size=4, **options)
    np.testing.assert_array_equal(joined(parts, "targets"), joined(parts, "data")[..., 2], strict=True)


def save_pages(path, frames):
    first, *rest = map(Image.fromarray, frames)
    path.parent.mkdir(exist_ok=True)
    first.save(path, save_all=True, append_images=rest, compression="tiff_lzw" if path.suffix == ".tif" else None)


@pytest.mark.parametrize(
    ("sample_suffix", "mask_suffix", "pages"),
    [("tif", "tif", 1), ("tif", "png", 1), ("png", "tif", 1), ("tif", "tif", 4)],
)
def test_a_microscopes_files_of_16_bits(tmp_path, sample_suffix, mask_suffix, pages):
    for number in range(4):
        frames = (numbered(pages, 12 + number, 15) * 37 + number).astype(np.uint16)
        save_pages(tmp_path / "images" / f"cell{number}.{sample_suffix}", frames)
        save_pages(tmp_path / "masks" / f"cell{number}_masks.{mask_suffix}", ~frames)
    options = {"targets": tmp_path / "masks", "keep_depth": True, "transforms": [T.RandomCrop(7), T.RandomFlip()]}
    parts = batches(tmp_path / "images", batch_size=2, **options)
    assert len(parts) == 2 * pages and parts[0].data.dtype == np.uint16
    np.testing.assert_array_equal(joined(parts, "targets"), ~joined(parts, "data"), strict=True)


@pytest.mark.parametrize("shape", [(16, 24), (16, 24, 3)])
def test_jpeg_targets_arrive_as_pillow_reads_them(tmp_path, shape):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        Image.fromarray(numbered(*shape).astype(np.uint8)).save(tmp_path / folder / "a.jpg")
    (batch,) = batches(tmp_path / "images", batch_size=1, targets=tmp_path / "masks")
    np.testing.assert_array_equal(batch.targets[0], np.asarray(Image.open(tmp_path / "masks/a.jpg")), strict=True)
