"""Making a recipe's dataset, once, with all ranks and cores. An interrupted run resumes to the same bytes."""

import contextlib
import dataclasses
import io
import os
import socket
import time
from collections.abc import Callable
from typing import Literal

import numpy as np

from ...core import units
from ...core.errors import ConfigError, DataError
from ...core.group import SOLO, Group
from ...core.limits import MAX_EXTENT_BYTES, MAX_IMAGE_PIXELS
from ...readers import FORMATS
from ...readers.base import ReadOptions
from ...storage import absolute, exists, storage_for
from ...storage.base import Lock
from ...storage.lock import Held
from ..manifest import MANIFEST_NAME, UNFINISHED_NAME, Manifest, write_manifest, write_unfinished
from ..recipe import SPLITS, Recipe
from .content import Content, content_of
from .content.pictures import LARGEST_SIDE
from .placement import check_room, is_complete, place, recipe_in, refuse_foreign
from .writing import Progress, WriterThreads, bulk_writer, folders_of, share_of, writing_to

Folder = str | os.PathLike[str] | None

_LOCK_NAME = ".dlio_imagepipe.lock"
_POLL_SECONDS = 0.25
_MEMORY_BYTES = 2 << 30  # for the files that one rank's threads hold at once
_UPLOADING_THREADS = 16  # most of them wait for an object store's answer
_SECONDS_A_FILE = 3e-4


def estimated_bytes(recipe: Recipe) -> int:
    """What both splits will take on storage, without writing anything."""
    _check(recipe)
    content = content_of(recipe)
    each = content.decoded_bytes * _text_ratio(recipe) if recipe.reader.writes_text else content.stored_bytes
    return round(each * recipe.num_samples_per_file * recipe.file_count)


def _text_ratio(recipe: Recipe) -> float:
    """The stored bytes for each byte of a sample, from a small one that is written into memory."""
    content, file = content_of(dataclasses.replace(recipe, record_dims=(64, 64))), io.BytesIO()
    content.prepare()
    recipe.reader().write(file, [content.sample(0, 0)], np.zeros(1, np.int64), recipe.write)
    return len(file.getvalue()) / content.decoded_bytes


def find_dataset(recipe: Recipe, folder: Folder) -> str | None:
    """The folder in which `ensure_dataset` would find this dataset complete. Writes nothing."""
    target = place(recipe, folder)
    return target if is_complete(recipe, target) else None


def ensure_dataset(
    recipe: Recipe,
    folder: Folder,
    *,
    group: Group = SOLO,
    say: Callable[[str], None] = lambda line: None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    threads: int | None = None,
) -> str:
    """Generate the dataset unless it is there, and return the folder that holds its train/.

    Every member of `group` must call it. `say` and `progress` (files done, of all) are called on rank 0 alone.
    `threads` is for each rank; by default it has one for each core that it may use.
    """
    _check(recipe)
    if found := group.on_rank_0(lambda: find_dataset(recipe, folder)):
        return found
    target = group.on_rank_0(lambda: place(recipe, folder))
    content = content_of(recipe)
    threads = computing_threads = _thread_count(content, threads)
    all_threads = sum(group.all_gather(lambda: computing_threads))
    if storage_for(target).counts_requests:
        threads = _thread_count(content, max(threads, _UPLOADING_THREADS))
    if group.rank == 0 and folder is not None and target != absolute(os.fspath(folder)):
        say(f"{os.fspath(folder)} holds a dataset with other settings, so this one goes into a folder of its own.")
    _check_room(recipe, target, group)
    group.on_rank_0(lambda: say(_announcement(content, target, all_threads)))
    lock = storage_for(target).lock(os.path.join(target, _LOCK_NAME))
    state = None
    try:
        state = group.on_rank_0(lambda: _claim(recipe, target, lock, say))
        if state != "complete":
            group.all_gather(lambda: _prepare_rank(content, target, group.rank))
            started, tasks = time.perf_counter(), share_of(recipe, target, group.rank, group.size)
            with contextlib.closing(WriterThreads(content, target, tasks, threads, state == "begun")) as writers:
                shares = _wait_for(writers, group, lock, lambda done: progress(done, recipe.file_count))
            if state == "begun":  # A job that was killed could not abort its uploads.
                group.on_rank_0(lambda: _discard_unfinished(target))
            group.on_rank_0(lambda: _finish(content, target, shares, started, say))
    except BaseException:
        if group.rank == 0 and state:  # The other ranks may be ended before they can abort their uploads.
            _discard_unfinished(target)
        raise
    finally:
        lock.release()
    group.on_rank_0(lambda: None)  # A barrier: no rank may list the folder while the lock is in it.
    return target


def _discard_unfinished(target: str) -> None:
    for split in SPLITS:
        storage_for(target).discard_below(os.path.join(target, split))


def _check(recipe: Recipe) -> None:
    """Refuse what could not be written, before anything is."""
    reader = recipe.reader
    if recipe.num_files_train < 1 or recipe.num_samples_per_file < 1:
        raise ConfigError("A generated dataset needs num_files_train and num_samples_per_file of at least 1.")
    if "/" in recipe.file_prefix or recipe.file_prefix.startswith("."):
        raise ConfigError(f"file_prefix={recipe.file_prefix} would hide the files. Use no / and no leading dot.")
    if min(recipe.record_dims, default=recipe.record_length_bytes) < 1:
        raise ConfigError("A generated sample needs record_length_bytes, or each of record_dims, to be at least 1.")
    if np.dtype(recipe.record_element_type).kind not in "iuf":
        raise ConfigError(f"record_element_type={recipe.record_element_type} is no integer or float type. Choose one.")
    if recipe.holds_only_images or recipe.content == "photo":
        _check_pictures(recipe)
    if recipe.write.compression not in reader.compressions:
        raise ConfigError(
            f"The format {recipe.format} cannot take compression={recipe.write.compression}. "
            f"Choose {' or '.join(reader.compressions)}, or another format."
        )
    if recipe.data_files_each and not reader.may_link:
        raise ConfigError(f"A {recipe.format} file cannot link to data files. Leave samples_per_data_file out.")
    if recipe.write.num_dset_per_record > 1:
        _check_divided_samples(recipe)
    axes = 3 if recipe.content == "photo" else len(recipe.record_dims) or 2
    if reader.writes_chunks and (chunk := recipe.write.chunk_shape) and len(chunk) != axes:
        raise ConfigError(f"The chunk shape {list(chunk)} does not fit samples of {axes} axes. Give a side for each.")
    if (size := content_of(recipe).decoded_bytes) > MAX_EXTENT_BYTES:
        raise ConfigError(
            f"A sample of {units.size(size)} is past the limit of {units.size(MAX_EXTENT_BYTES)}. Ask for less."
        )


def _check_divided_samples(recipe: Recipe) -> None:
    datasets, dims = recipe.write.num_dset_per_record, recipe.record_dims
    if not dims or dims[0] % datasets:
        raise ConfigError(
            f"num_dset_per_record={datasets} divides a sample's first side, but record_dims is {list(dims)}. "
            f"Give record_dims that start with a multiple of {datasets}."
        )
    if recipe.data_files_each:
        raise ConfigError("A master file presents one dataset. Leave out samples_per_data_file or num_dset_per_record.")


def _check_pictures(recipe: Recipe) -> None:
    if recipe.content == "counts":
        others = [name for name in FORMATS if not dataclasses.replace(recipe, format=name).holds_only_images]
        raise ConfigError(f"A {recipe.format} file cannot hold detector counts. Choose one of {', '.join(others)}.")
    if recipe.reader.is_image_file and recipe.num_samples_per_file != 1:
        raise ConfigError(
            f"A {recipe.format} file holds one image, not {recipe.num_samples_per_file}. Set num_samples_per_file=1."
        )
    if np.dtype(recipe.record_element_type) != np.uint8:
        raise ConfigError(
            f"Pictures are uint8, not {recipe.record_element_type}. "
            "Set record_element_type=uint8, or choose the content counts or noise in an array format."
        )
    dims, channels = recipe.record_dims, 3 if recipe.content == "photo" else 1
    if dims and (len(dims) < 2 or dims[2:] not in ((), (channels,)) or max(dims) > LARGEST_SIDE):
        raise ConfigError(f"record_dims={list(dims)} is no shape of these pictures. Give [height, width].")
    if (dims[0] * dims[1] if dims else 2 * recipe.record_length_bytes) > MAX_IMAGE_PIXELS:
        raise ConfigError(
            f"These pictures would be past the limit of {MAX_IMAGE_PIXELS:,} pixels. Ask for smaller ones."
        )


def _thread_count(content: Content, asked: int | None) -> int:
    recipe = content.recipe
    samples_last = recipe.write.dlio_layout and recipe.reader.dlio_samples_last  # Such a file is built whole.
    held = content.decoded_bytes * (recipe.num_samples_per_file if samples_last else recipe.write.chunk_samples or 1)
    if recipe.write.columns:  # Arrow takes as much again, and a little more, to encode a row group.
        held = 2.5 * content.decoded_bytes * min(content.samples_at_once, recipe.num_samples_per_file)
    return max(min(asked or len(os.sched_getaffinity(0)), int(_MEMORY_BYTES / held)), 1)


def room_needed(recipe: Recipe, target: str, group: Group = SOLO) -> tuple[int, int]:
    """The estimated bytes and the files that `target` still lacks. Refuses a folder that cannot take them."""
    if recipe.data_files_each:
        storage_for(target).local_path(target, "A dataset of master files and data files")

    def is_begun() -> bool:
        with writing_to(target):
            refuse_foreign(recipe, target)
        return recipe_in(target) is not None

    def count_missing() -> int:
        return sum(not exists(task.path) for task in share_of(recipe, target, group.rank, group.size))

    # A bucket has no free space to compare with, so it is not asked for each file.
    is_resumed = group.on_rank_0(is_begun) and not storage_for(target).counts_requests
    missing = sum(group.all_gather(count_missing)) if is_resumed else recipe.file_count
    needed = group.on_rank_0(lambda: estimated_bytes(recipe)) * missing // recipe.file_count
    return needed, missing * (1 + len(recipe.side_files("train")) + recipe.data_files_each)


def _check_room(recipe: Recipe, target: str, group: Group) -> None:
    needed = room_needed(recipe, target, group)

    def check() -> None:
        with writing_to(target):
            check_room(target, *needed)

    group.on_rank_0(check)


def estimated_seconds(recipe: Recipe, threads: int) -> float:
    return recipe.file_count * (content_of(recipe).seconds * recipe.num_samples_per_file + _SECONDS_A_FILE) / threads


def _announcement(content: Content, target: str, threads: int) -> str:
    recipe, seconds = content.recipe, estimated_seconds(content.recipe, threads)
    return (
        f"{'Resuming' if recipe_in(target) else 'Generating'} {recipe.file_count:,} {recipe.format} files, about "
        f"{units.size(estimated_bytes(recipe))}, in {target}. "
        f"Expect about {units.rough_duration(seconds)}, more on slow storage."
    )


def _claim(recipe: Recipe, target: str, lock: Lock, say: Callable[[str], None]) -> Literal["new", "begun", "complete"]:
    """Lock and mark the folder, and tell how far the dataset is. Another job may have just completed it."""
    store = storage_for(target)
    with writing_to(target):
        store.make_folders([target])
        try:
            lock.acquire(say)
        except Held as holder:
            raise DataError(
                f"Another job ({holder}) is generating into {target}. Wait for it, or choose another data_folder."
            ) from None
        if is_complete(recipe, target):
            return "complete"
        refuse_foreign(recipe, target)
        is_begun = recipe_in(target) is not None
        write_unfinished(target, recipe)  # Files without the recipe beside them would pass for a user's.
        if exists(manifest := os.path.join(target, MANIFEST_NAME)):  # This same dataset has lost files.
            store.remove(manifest)
            bulk_writer(target).commit([target])
        store.make_folders(folders_of(recipe, target), durable=False)
    return "begun" if is_begun else "new"


def _prepare_rank(content: Content, target: str, rank: int) -> None:
    with contextlib.suppress(OSError):  # Opening a folder makes an NFS client forget which names were missing in it.
        next(storage_for(target).list(target), None)
    if not exists(os.path.join(target, UNFINISHED_NAME)):
        raise DataError(
            f"Rank {rank} on {socket.gethostname()} cannot see {target} as rank 0 does. "
            "Choose a data_folder that all hosts share, or set workload.dataset.node_local=true."
        )
    content.prepare()


def _wait_for(writers: WriterThreads, group: Group, lock: Lock, progress: Callable[[int], None]) -> list[Progress]:
    """The ranks meet at short intervals while their threads write, so that one's failure soon ends all."""
    while True:
        shares = group.all_gather(lambda: writers.wait(_POLL_SECONDS))
        group.on_rank_0(lock.check)
        if group.rank == 0:
            progress(sum(share.files for share in shares))
        if all(share.finished for share in shares):
            return shares


def _finish(content: Content, target: str, shares: list[Progress], started: float, say: Callable[[str], None]) -> None:
    recipe = content.recipe
    first = os.path.join(target, "train", recipe.names("train")[0])
    options = ReadOptions("*" if recipe.write.columns else None, sample_axis="auto" if recipe.write.dlio_layout else 0)
    written = sum(share.written_bytes for share in shares)
    stored = {split: sum(share.stored_bytes[split] for share in shares) for split in SPLITS}
    with writing_to(target):
        bulk_writer(target).commit(folders_of(recipe, target))  # Syncs the folders before the manifest exists.
        seconds = time.perf_counter() - started
        reader = recipe.reader(options).infer_options(first)
        spec = reader.describe(first).spec or reader.spec
        if type(reader) is not recipe.reader:
            spec = None  # Each start then repeats the inference, and gets the same subclass of the reader.
        if spec and not content.has_one_shape:
            spec = dataclasses.replace(spec, shape=(None, None)[: len(spec.shape)] + spec.shape[2:])
        write_manifest(target, Manifest(recipe, time.time(), stored, written, seconds, reader.options, spec))
        storage_for(target).remove(os.path.join(target, UNFINISHED_NAME))
    say(f"Wrote {units.size(written)} in {seconds:.1f} s: {units.size(written / seconds)}/s, flushing included.")
