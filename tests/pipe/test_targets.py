"""Targets from each place where they are kept, against what NumPy, h5py and Pillow read there."""

import warnings
from dataclasses import replace

import h5py
import numpy as np
import pytest
from launch import _OPEN_MPI, MPIRUN
from library_helpers import assert_same, batches, image_tree, joined, numbered_files
from PIL import Image

from dlio_imagepipe import DataError, ImagePipe
from dlio_imagepipe import transforms as T
from dlio_imagepipe.loaders.postprocessing import stored
from dlio_imagepipe.storage import storage_for

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
COUNTS = (7, 1, 12)
FRAMES = np.random.default_rng(0).integers(0, 2**16, (sum(COUNTS), 10, 14), np.uint16)
TARGETS = {
    "floats": np.random.default_rng(1).normal(size=len(FRAMES)),
    "vectors": np.random.default_rng(2).normal(size=(len(FRAMES), 3)).astype(">f4"),
    "masks": (FRAMES % 5).astype(np.int8),
    "flags": FRAMES % 2 == 0,
}


def save_hdf5(path, **arrays):
    with h5py.File(f"{path}.h5", "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip" if array.ndim else None)


SAVERS = {
    "hdf5": save_hdf5,
    "npz": np.savez,
    "deflated npz": np.savez_compressed,
    "npy": lambda path, only: np.save(path, only),
}


def in_files(folder, save, **arrays):
    folder.mkdir(exist_ok=True)
    for number, ids in enumerate(np.split(np.arange(len(FRAMES)), np.cumsum(COUNTS)[:-1])):
        save(folder / f"run{number}", **{name: array[ids] for name, array in arrays.items()})
    return folder


def delivered(source, **options):
    parts = batches(source, **{"batch_size": 3, "drop_last": False} | options)
    return joined(parts, "ids"), joined(parts, "targets")


@pytest.mark.parametrize("access", ["random", "sequential"])
@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("saver", ["hdf5", "npz", "deflated npz"])
@pytest.mark.slow
def test_another_array_of_the_same_file(tmp_path, saver, kind, access):
    """The target is taken neither for the samples nor for their labels, and causes no warning."""
    labels, key = np.arange(len(FRAMES)) % 4, "y" if kind == "floats" else kind
    in_files(tmp_path, SAVERS[saver], frames=FRAMES, labels=labels, **{key: TARGETS[kind]})
    parts = batches(tmp_path, batch_size=3, drop_last=False, target_key=key, access=access)
    ids = joined(parts, "ids")
    assert sorted(ids) == list(range(len(FRAMES)))
    for field, expected in {"data": FRAMES, "labels": labels, "targets": TARGETS[kind]}.items():
        assert_same(joined(parts, field), expected[ids])


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.slow
def test_a_folder_of_stacks(tmp_path, saver, kind):
    source = in_files(tmp_path / "x", save_hdf5, frames=FRAMES)
    folder = in_files(tmp_path / "y", SAVERS[saver], only=TARGETS[kind])
    ids, targets = delivered(source, sample_axis=0, targets=folder)
    assert_same(targets, TARGETS[kind][ids])


@pytest.mark.parametrize("kind", TARGETS)
def test_one_file_beside_another_with_samples_on_the_last_axis(tmp_path, kind):
    expected = TARGETS[kind]
    np.save(tmp_path / "x.npy", np.moveaxis(FRAMES, 0, -1))
    np.save(tmp_path / "y.npy", np.moveaxis(expected, 0, -1) if expected.ndim == 3 else expected)
    ids, targets = delivered(tmp_path / "x.npy", sample_axis=2, targets=tmp_path / "y.npy")
    assert_same(targets, expected[ids])


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("saver", ["hdf5", "npz"])
@pytest.mark.slow
def test_files_of_one_sample(tmp_path, saver, kind):
    for number, frame in enumerate(FRAMES):
        SAVERS[saver](tmp_path / f"{number:02}", image=frame, truth=np.asarray(TARGETS[kind][number]))
    ids, targets = delivered(tmp_path, sample_axis=None, target_key="truth")
    assert_same(targets, TARGETS[kind][ids])


@pytest.mark.parametrize("access", ["random", "sequential"])
def test_targets_that_outgrow_the_cache(tmp_path, monkeypatch, access):
    monkeypatch.setattr(stored, "_CACHE_BYTES", 200)
    monkeypatch.setattr(stored, "_LEAST_UNITS", 0)
    in_files(tmp_path, save_hdf5, frames=FRAMES, masks=TARGETS["masks"])
    with ImagePipe(tmp_path, 4, sample_axis=0, target_key="masks", access=access) as pipe:
        for batch in pipe.epoch(0):
            assert_same(batch.targets, TARGETS["masks"][batch.ids])
        assert pipe._loader._stored._cached_bytes <= 200


def test_a_deflated_member_is_inflated_once_and_a_changed_batch_spoils_no_later_one(tmp_path, monkeypatch):
    from dlio_imagepipe.readers.npz_archive import Archive

    np.savez_compressed(tmp_path / "all", frames=FRAMES, masks=TARGETS["masks"])
    with ImagePipe(tmp_path, 1, sample_axis=0, target_key="masks") as pipe:
        calls, read = [], Archive.read_whole
        monkeypatch.setattr(Archive, "read_whole", lambda *given: (calls.append(1), read(*given))[1])
        for batch in (batch for epoch in range(2) for batch in pipe.epoch(epoch)):
            assert_same(batch.targets, TARGETS["masks"][batch.ids])
            batch.targets[:] = -1
    assert len(calls) == 1


def with_palette(values):
    image = Image.fromarray(values)
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    return image


MASK_IMAGES = {
    "grey": Image.fromarray,
    "palette": with_palette,
    "one bit": lambda values: Image.fromarray(values > 99),
    "16 bits": lambda values: Image.fromarray(values.astype(np.uint16) * 251),
    "colour": lambda values: Image.fromarray(np.stack([values, ~values, values // 2], -1)),
}


def photos_and_masks(root, count=9, kind="grey", name="{}.png"):
    """The paths of the photos and of their masks, in the order of their ids."""
    photos, masks = image_tree(root / "images", count, size=(12, 16)), []
    for number, photo in enumerate(photos):
        masks.append(root / "masks" / photo.parent.name / name.format(photo.stem))
        masks[-1].parent.mkdir(parents=True, exist_ok=True)
        image = MASK_IMAGES[kind](np.random.default_rng(number).integers(0, 256, (12, 16), np.uint8))
        np.save(masks[-1], image) if name.endswith(".npy") else image.save(masks[-1])
    return photos, masks


def pixels_of(paths):
    return np.stack([np.load(path) if path.suffix == ".npy" else np.asarray(Image.open(path)) for path in paths])


@pytest.mark.parametrize("name", ["{}.png", "{}_mask.PNG", "{}.tif", "{}.npy"])
@pytest.mark.parametrize("kind", MASK_IMAGES)
@pytest.mark.slow
def test_mask_files_keep_their_stored_numbers(tmp_path, kind, name):
    _, masks = photos_and_masks(tmp_path, kind=kind, name=name)
    (tmp_path / "masks" / "notes.txt").write_text("drawn twice")
    ids, targets = delivered(tmp_path / "images", targets=tmp_path / "masks")
    assert_same(targets, pixels_of(masks)[ids])
    assert targets.dtype != bool or name == "{}.npy" or targets.view(np.uint8).max() == 1


def test_a_list_of_samples_finds_masks_in_a_larger_tree_a_flat_folder_or_its_own(tmp_path):
    photos, masks = photos_and_masks(tmp_path, name="{}_seg.png")
    expected = pixels_of(masks[3:6])
    for folder in (tmp_path / "masks", tmp_path / "masks" / "class1", photos[3].parent):
        for mask in masks[3:6] if folder == photos[3].parent else ():
            mask.rename(folder / mask.name)
        ids, targets = delivered(photos[3:6], targets=folder)
        assert_same(targets, expected[ids])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda mask: mask.unlink(), r"no target for .*class0/0003.jpg"),
        (lambda mask: mask.rename(mask.parents[1] / "class1" / mask.name), "no target for"),
        (lambda mask: np.save(mask.with_suffix(""), 0), "could both be the target"),
        (lambda mask: mask.rename(mask.with_suffix(".npy")), "several formats"),
        (lambda mask: Image.new("RGB", (16, 12)).save(mask), r"0003.png.* one type and the same channels"),
        (lambda mask: Image.new("L", (12, 16)).save(mask), r"0003.png has a target of shape \(16, 12\).*0003.jpg"),
    ],
)
@pytest.mark.parametrize("on_error", ["stop", "skip"])
@pytest.mark.slow
def test_masks_that_do_not_fit_are_never_skipped(tmp_path, change, message, on_error):
    change(photos_and_masks(tmp_path)[1][1])
    options = {"transforms": [T.RandomCrop(8)], "shuffle": False, "on_error": on_error}
    with pytest.raises(DataError, match=message):
        delivered(tmp_path / "images", targets=tmp_path / "masks", **options)


def test_two_samples_never_share_a_mask(tmp_path):
    photos, masks = photos_and_masks(tmp_path, 2)
    photos[1].rename(photos[1].with_name(photos[0].name))
    with pytest.raises(DataError, match="could be the target of both"):
        ImagePipe(tmp_path / "images", 1, targets=masks[0].parent)


@pytest.mark.parametrize("wrong", [0, 2])
@pytest.mark.parametrize("count", [0, 5])
def test_a_stack_of_another_length_is_refused_at_the_start(tmp_path, wrong, count):
    source = in_files(tmp_path / "x", SAVERS["npy"], only=FRAMES)
    folder = in_files(tmp_path / "y", SAVERS["npy"], only=TARGETS["masks"])
    np.save(folder / f"run{wrong}", TARGETS["masks"][:count])
    with pytest.raises(DataError, match=f"y/run{wrong}.npy holds {count} targets, but .* {COUNTS[wrong]} samples"):
        ImagePipe(source, 2, sample_axis=0, targets=folder)


def test_bad_arguments_name_their_cause(tmp_path):
    photos_and_masks(tmp_path)
    arrays = in_files(tmp_path / "arrays", save_hdf5, frames=FRAMES, masks=TARGETS["masks"])
    np.save(tmp_path / "y.npy", TARGETS["floats"])
    for options, error, message in [
        ({"target_key": "mask", "key": "frames"}, DataError, "has no 'mask': it has frames, masks"),
        ({"target_key": ["masks", "frames"], "key": "frames"}, ValueError, "only a table's columns"),
        ({"target_key": ""}, ValueError, "must be a name"),
        ({"targets": np.zeros(3)}, ValueError, "path of a folder or a file"),
        ({"targets": ""}, ValueError, "path of a folder or a file"),
        ({"targets": tmp_path / "gone", "key": "frames"}, DataError, "gone does not exist"),
        ({"targets": tmp_path / "y.npy", "key": "frames"}, DataError, "no names tell which target is whose"),
    ]:
        with pytest.raises(error, match=message):
            ImagePipe(arrays, 2, sample_axis=0, **options)
    for targets in (None, tmp_path / "masks"):
        with pytest.raises(ValueError, match="no named arrays"):
            ImagePipe(tmp_path / "images", 2, targets=targets, target_key="masks")


VALUES = np.array([0.1, -2.5e-7, 3.0, np.nan])
TABLES = {
    "header": ("file,energy\n{0}", "{n}.npy,{v}\n", None),
    "no header": ("other.npy,7\n{0}", "{n}.npy,{v}\n", None),
    "spaces": ("# name value\n{0}", "{n}  {v}\n", None),
    "tabs": ("dose\tfile name\tnote\n{0}", "{v}\t./{n}.npy\ta, b\n", "dose"),
    "pandas": (",image,label,dose\n{0}", "9,{n}.npy,cat,{v}\n", "dose"),
    "excel": ("\ufeffsep=;\r\nBeam time;\r\nName;Dose\r\n{0};\r\n", '"{n}.npy";{comma}\r\n', None),
    "a repeated line": ("file,y\n{0}{0}", "{n}.npy,{v}\n", "y"),
}


@pytest.mark.parametrize("style", TABLES)
def test_a_column_of_floats_as_users_save_it(tmp_path, style):
    page, line, key = TABLES[style]
    rows = [line.format(n=f"part{n:03}", v=v, comma=str(v).replace(".", ",")) for n, v in enumerate(VALUES)]
    source = numbered_files(tmp_path, [2, 1, 3, 1], (2, 2))
    (source / "values.csv").write_bytes(page.format("".join(rows[::-1])).encode())
    ids, targets = delivered(source, sample_axis=0, targets=source / "values.csv", target_key=key)
    assert_same(targets, np.repeat(VALUES, [2, 1, 3, 1])[ids])


def test_one_table_gives_labels_and_a_vector(tmp_path):
    photos, table = image_tree(tmp_path / "images", 6, size=(8, 8)), tmp_path / "table.csv"
    table.write_text("file,label,u,v\n" + "".join(f"{p.name},{n % 2},{n / 8},{-n}\n" for n, p in enumerate(photos)))
    (batch,) = batches(tmp_path / "images", batch_size=6, label_file=table, targets=table, target_key=["v", "u"])
    assert_same(batch.labels, batch.ids % 2)
    assert_same(batch.targets, np.stack([-batch.ids, batch.ids / 8], 1))


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        ("file,y\npart000,1\n", None, "no line for part001.npy"),
        ("file,y\npart000,1\npart001,\n", None, "Line 3 .* has ''"),
        ("file,y\npart000,1\npart001,high\n", None, "Line 3 .* has 'high'"),
        ('file,y\npart000,1\npart001,"1,234"\n', None, "Line 3 .* has '1,234'"),
        ("file,y\npart000,1,5\npart001,2,5\n", None, "Line 2 .* more fields"),
        ("file,y\npart000,1\npart001,2\npart001,3\n", None, "different numbers for part001"),
        ("file,u,v\npart000,1,2\npart001,3,4\n", None, "columns file, u, v.*target_key"),
        ("file,u,v\npart000,1,2\npart001,3,4\n", "w", "one column called w, but has file, u, v"),
        ("file,y\n", None, "values.csv"),
        ("", None, "is empty"),
    ],
)
def test_a_bad_table_names_its_fault(tmp_path, text, key, message):
    (tmp_path / "values.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        ImagePipe(numbered_files(tmp_path / "x", [1, 1]), 1, targets=tmp_path / "values.csv", target_key=key)


@pytest.mark.parametrize("access", ["random", "sequential"])
@pytest.mark.slow
def test_shards_and_resuming_keep_the_pairs(tmp_path, access):
    in_files(tmp_path, save_hdf5, frames=FRAMES, masks=TARGETS["masks"])
    options = {"batch_size": 2, "sample_axis": 0, "world_size": 3, "drop_last": False, "access": access, "epoch": 3}
    options |= {"key": "frames", "transforms": [T.RandomCrop(6), T.RandomFlip()]}
    for rank in range(3):
        resumed = batches(tmp_path, start_step=2, rank=rank, target_key="masks", **options)
        for batch, plain in zip(resumed, batches(tmp_path, rank=rank, **options)[2:], strict=True):
            assert plain.targets is None
            assert_same(batch.data, plain.data)
            assert_same(batch.targets, (plain.data % 5).astype(np.int8))
    assert resumed[-1].targets.shape == (0, 6, 6)


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("loader", ["native", "python"])
def test_a_damaged_sample_or_mask_is_replaced_by_a_whole_pair(tmp_path, loader, batch_size):
    photos = image_tree(tmp_path / "images", 12, "png", classes=2)
    masks = [tmp_path / "masks" / photo.name for photo in photos]
    masks[0].parent.mkdir()
    for photo, mask in zip(photos, masks, strict=True):
        Image.open(photo).getchannel("G").save(mask)
    for path in (masks[0], photos[4], masks[5], masks[8], photos[9], masks[11]):
        path.write_bytes(path.read_bytes()[:-40])
    options = {"targets": tmp_path / "masks", "transforms": [T.RandomCrop(16), T.RandomFlip()], "shuffle": False}
    with pytest.raises(DataError, match=r"masks/0000.png is damaged"):
        batches(tmp_path / "images", batch_size=batch_size, **options)
    with pytest.warns(UserWarning, match=r"replaced \d damaged samples"):
        parts = batches(tmp_path / "images", batch_size=batch_size, loader=loader, on_error="skip", **options)
    assert joined(parts, "ids").tolist() == [1, 1, 2, 3, 6, 6, 6, 7, 10, 10, 10, 1]
    assert_same(joined(parts, "labels"), joined(parts, "ids") // 6)
    assert_same(joined(parts, "targets"), joined(parts, "data")[..., 1])


def test_a_damaged_chunk_costs_only_its_own_targets(tmp_path):
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file["frames"] = FRAMES
        masks = file.create_dataset("masks", data=TARGETS["masks"], chunks=(2, 10, 14), compression="gzip")
        offset = masks.id.get_chunk_info(2).byte_offset
    with open(tmp_path / "run.h5", "r+b") as file:
        file.seek(offset + 9)
        file.write(bytes(20))
    with pytest.warns(UserWarning, match="replaced 2 damaged samples"):
        ids, targets = delivered(tmp_path, sample_axis=0, target_key="masks", on_error="skip", shuffle=False)
    assert ids.tolist() == [0, 1, 2, 3, 6, 6, *range(6, 20)]
    assert_same(targets, TARGETS["masks"][ids])


def test_skipping_ends_when_no_mask_is_readable(tmp_path):
    for mask in photos_and_masks(tmp_path)[1]:
        mask.write_bytes(b"")
    with (
        warnings.catch_warnings(action="ignore"),
        pytest.raises(DataError, match=r"No sample .*is readable.* is empty"),
    ):
        delivered(tmp_path / "images", targets=tmp_path / "masks", on_error="skip")


def test_masks_and_stacks_on_an_object_store(tmp_path, s3):
    _, masks = photos_and_masks(tmp_path)
    in_files(tmp_path / "runs", save_hdf5, frames=FRAMES, masks=TARGETS["masks"])
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        with storage_for(s3).publish(f"{s3}/{path.relative_to(tmp_path)}") as file:
            file.write(path.read_bytes())
    ids, targets = delivered(f"{s3}/images", targets=f"{s3}/masks", transforms=[T.CenterCrop(8)])
    assert_same(targets, pixels_of(masks)[ids, 2:10, 4:12])
    ids, targets = delivered(f"{s3}/runs", sample_axis=0, target_key="masks")
    assert_same(targets, TARGETS["masks"][ids])


def test_ranks_find_the_targets_together(tmp_path, python):
    script = """
from mpi4py import MPI
from dlio_imagepipe import DataError, ImagePipe
comm = MPI.COMM_WORLD
options = dict(key="frames", rank=comm.rank, world_size=comm.size, comm=comm)
with ImagePipe("runs", 2, target_key="masks", **options) as pipe:
    right = sum(int((b.targets == b.data % 5).all(axis=(1, 2)).sum()) for b in pipe.epoch(0))
try:
    ImagePipe("runs", 2, target_key="absent", **options)
except DataError:
    totals = comm.allreduce(right), comm.allreduce(1)
if comm.rank == 0:
    print(*totals)
"""
    in_files(tmp_path / "runs", save_hdf5, frames=FRAMES, masks=TARGETS["masks"])
    assert python("-c", script, launcher=(MPIRUN, "-n", "2"), env=_OPEN_MPI).split() == ["20", "2"]


def test_a_parquet_column_of_targets_stays_out_of_the_samples(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"dose": np.arange(20.0), "energy": TARGETS["floats"]}), tmp_path / "runs.parquet")
    (batch,) = batches(tmp_path, batch_size=20, target_key="energy", access="sequential")
    assert_same(batch.data, batch.ids.astype(float))
    assert_same(batch.targets, TARGETS["floats"][batch.ids])


@pytest.mark.parametrize("loader", ["native", "python"])
@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
@pytest.mark.parametrize(
    ("key", "target_key", "sample", "target"),
    [("b,a", "label", [2, 0], 1), ("a", ["y", "b"], 0, [3, 2]), (None, "y, label", [0, 2], [3, 1])],
)
@pytest.mark.slow
def test_columns_of_a_table_are_samples_and_targets(tmp_path, loader, suffix, key, target_key, sample, target):
    import pyarrow as pa
    import pyarrow.parquet as pq

    names, values = ["a", "label", "b", "y"], np.random.default_rng(0).normal(size=(20, 4))
    for path, part in zip((tmp_path / f"{stem}.{suffix}" for stem in "pq"), np.split(values, [7]), strict=True):
        if suffix == "parquet":
            pq.write_table(pa.table(list(part.T), names), path)
        else:
            np.savetxt(path, part, delimiter=",", header=",".join(names))
    options = {"loader": loader, "key": key, "target_key": target_key, "label_key": "", "access": "sequential"}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*parquet gives its samples from a, b side by side")
        (batch,) = batches(tmp_path, batch_size=20, **options)
    assert_same(batch.data, values[batch.ids][:, sample])
    assert_same(batch.targets, values[batch.ids][:, target])
    with pytest.raises(DataError, match="'c'"):
        ImagePipe(tmp_path, **options | {"target_key": "c"})


def test_masks_among_the_images_and_an_array_in_memory_work_as_documented(tmp_path):
    for number in range(4):
        Image.fromarray(np.full((6, 8, 3), number, "u1")).save(tmp_path / f"{number}.png")
        Image.fromarray(np.full((6, 8), number, "u1")).save(tmp_path / f"{number}_mask.png")
    images, values = sorted(tmp_path.glob("?.png")), np.arange(4) / 2
    (batch,) = batches(images, batch_size=4, targets=tmp_path)
    assert_same(batch.targets, batch.data[..., 0])
    (batch,) = batches(images, batch_size=4, last_step=lambda batch, _: replace(batch, targets=values[batch.ids]))
    assert_same(batch.targets, batch.data[:, 0, 0, 0] / 2)


def test_hdf5_samples_that_are_unclear_beside_the_targets_ask_for_a_key(tmp_path):
    save_hdf5(tmp_path / "run", left=FRAMES, right=FRAMES, masks=FRAMES)
    with pytest.raises(DataError, match="several candidates for the samples: left, right"):
        ImagePipe(tmp_path, 2, target_key="masks")


def test_targets_that_hdf5_would_clip_warn(tmp_path):
    save_hdf5(tmp_path / "wide", masks=FRAMES)
    layout = h5py.VirtualLayout(FRAMES.shape, np.uint8)
    layout[:] = h5py.VirtualSource(tmp_path / "wide.h5", "masks", FRAMES.shape)
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file["frames"] = FRAMES
        file.create_virtual_dataset("masks", layout)
    with pytest.warns(UserWarning, match="HDF5 clips"):
        ImagePipe(tmp_path / "run.h5", 2, sample_axis=0, target_key="masks").close()
