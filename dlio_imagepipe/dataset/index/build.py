"""Builds an `Index`: lists the files, labels them, finds their samples, and collects the warnings."""

import os
import platform
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from ...core.errors import ConfigError, DataError
from ...core.group import SOLO, Group
from ...core.limits import MAX_FILES_SEARCHED
from ...readers import reader_class
from ...readers.base import Reader, ReadOptions, SampleSpec
from ...readers.image import check_image, own_kind
from ...readers.image_losses import DEEP
from ...storage import absolute, exists, open_file, storage_for, stores_in_use
from ...storage.failures import message_of
from . import generated
from .cache import Cache
from .catalog import Index
from .labels import apply_labels, checked_classes
from .links import shows_links
from .listing import list_source, name_warnings
from .listing.reuse import remembered
from .listing.source import Source, locate

Path = str | os.PathLike[str]

_FILES_CHECKED_FOR_LOSSES = 32
_NEGLIGIBLE_SHARE = 0.01


def open_index(
    source: Path | Iterable[Path],
    *,
    format: str | None = None,
    reader: Callable[[ReadOptions], Reader] | None = None,
    options: ReadOptions = ReadOptions(),  # noqa: B008
    one_sample_a_file: bool = False,
    classes: Sequence[str] | None = None,
    label_file: Path | None = None,
    skip_damaged: bool = False,
    group: Group = SOLO,
    cache: bool = True,
    keep_cold: bool = False,
) -> Index:
    """Index a folder (its train/, if it has one), a file or a list of files. Every member of `group` must call it.

    With `keep_cold`, no images are looked into if that would bring a noticeable share of them into the page cache.
    """
    if label_file and options.label_key:
        raise ConfigError(f"label_file={label_file} and label_key={options.label_key} both give labels. Keep one.")
    chosen = reader(options) if reader else reader_class(format)(options) if format else None
    classes = None if classes is None else checked_classes(classes)
    label_path = absolute(os.fsdecode(label_file)) if label_file else None
    for store in stores_in_use():
        store.refresh_settings()
    index_cache = Cache(group, cache, type(chosen) if chosen else None)
    located = locate(source, group)
    if chosen and not chosen.reads_urls:
        storage_for(located.root).local_path(located.root, f"The reader {chosen.name}")
    manifest, split = group.on_rank_0(lambda: generated.manifest_above(located.root))
    if manifest and (reader or format not in (None, manifest.recipe.format)):
        manifest = None
    key = (located.key, chosen and (chosen.name, chosen.suffixes), classes, label_path)

    # List and label.
    folder_warnings: Sequence[str] = ()
    if manifest and split and not (located.files or classes or label_path):
        index = generated.index_from_manifest(located.root, split, manifest, options, index_cache)
    else:
        find = partial(list_source, located, type(chosen) if chosen else None, index_cache, skip_damaged)
        listing = remembered(located.root, (key[:2], manifest and manifest.generated_at), group, find)
        files, label_warnings = apply_labels(located.root, listing, classes, label_path, index_cache, key)
        beside = remembered(located.root, ("beside", located.above), group, partial(_about_beside, located, group))
        folder_warnings = listing.label_warnings
        index = Index(
            located.root,
            files.names,
            chosen if chosen and chosen.name == listing.format else reader_class(listing.format)(options),
            damaged=listing.dangling_messages,
            guesses=(*beside, *listing.warnings, *(() if classes else listing.class_warnings), *label_warnings),
        ).with_files(files)
    if manifest and index.reader.name == manifest.recipe.format:
        index = replace(index, reader=generated.written_reader(manifest, options), generated_at=manifest.generated_at)
        one_sample_a_file |= manifest.recipe.num_samples_per_file == 1 and manifest.is_read_as_written(options)
    group.all_gather(lambda: _check_visible(index, group.rank))

    # Find the samples. The modules for that are imported late, since a folder of images needs none of them.
    if needs_inference := index.reader.spec is None:
        from .inference import infer_options

        if label_path and not reader:  # The label file replaces the files' own labels, so those get no warnings.
            index = replace(index, reader=index.reader_with(label_key=""))
        inferred, warnings = group.on_rank_0(lambda: infer_options(index, skip_damaged))
        index = replace(index, reader=inferred).with_warnings(warnings)
        if inferred.classes and not classes:
            index = replace(index, classes=inferred.classes, file_labels=None)
    if label_path:  # Labels that the engine parses when a file is due would override the index's.
        index = replace(index, reader=index.reader_with(label_key=None))
    one_sample_a_file |= index.reader.one_sample_a_file or options.sample_axis is None
    has_no_links = manifest and index.generated_at is not None and not manifest.recipe.data_files_each
    may_link = index.reader.may_link and not has_no_links and storage_for(index.root).is_mounted
    if not one_sample_a_file or (may_link and group.on_rank_0(lambda: shows_links(index))):
        from .describe import describe_files

        index = describe_files(index, index_cache, key, skip_damaged=skip_damaged, own_labels=label_path is None)
    else:
        index = _with_sizes(replace(index, may_hide_links=may_link, sample_labels=None), group, needs_inference)

    # Warn. Only now is it known whether the folders give the labels.
    if index.generated_at:
        return index
    if not (label_path or index.reader.options.label_key) and index.sample_labels is None:
        about_labels = group.on_rank_0(lambda: name_warnings.about_folder_labels(index, classes, folder_warnings))
        index = replace(index, guesses=(*about_labels, *index.guesses))
    if keep_cold and index.file_count < _FILES_CHECKED_FOR_LOSSES / _NEGLIGIBLE_SHARE:
        return index
    some = [index.path(file) for file in index.some_files(_FILES_CHECKED_FOR_LOSSES)]
    return index.with_warnings(group.on_rank_0(lambda: index.reader.content_warnings(some)))


def _about_beside(source: Source, group: Group) -> list[str]:
    return group.on_rank_0(lambda: list(name_warnings.about_samples_beside_train(source.above) if source.above else ()))


def _with_sizes(index: Index, group: Group, may_hold_more: bool) -> Index:
    """For files of one sample that stay unopened. The sizes are never cached, since a file can grow unnoticed."""
    if not index.stored_bytes:
        size, is_estimate = group.on_rank_0(index.measure_files)
        index = replace(index, stored_bytes=size, stored_bytes_estimated=is_estimate)
    if may_hold_more and (index.reader.engine_parser or index.reader.described_lazily):
        from .describe import sample_bytes_by_first_file

        if sample_bytes := group.on_rank_0(lambda: sample_bytes_by_first_file(index)):
            index = replace(index, sample_bytes=sample_bytes, sample_bytes_estimated=True)
    return index


def _check_visible(index: Index, rank: int) -> None:
    if rank and not exists(index.path(0)):
        raise DataError(
            f"Rank {rank} on {platform.node()} cannot see {index.path(0)}, which rank 0 can. "
            "Every rank needs the dataset at the same path: mount it there, or copy it."
        )


def with_kept_depth(index: Index, group: Group, *, skip_damaged: bool) -> Index:
    """For `keep_depth`: the first image decides the type and the channels of all, whatever format holds them."""
    if index.reader.spec and not index.reader.spec.encoded:  # Arrays always keep their type.
        return index
    spec = group.on_rank_0(lambda: _first_image_spec(index, MAX_FILES_SEARCHED if skip_damaged else 1))
    return replace(index, kept_image=spec, guesses=tuple(guess for guess in index.guesses if DEEP not in guess))


def _first_image_spec(index: Index, tries: int) -> SampleSpec | None:
    errors = []
    for sample_id in range(min(tries, index.sample_count)):
        file, position = index.locate(sample_id)
        path = index.path(file)
        try:
            with index.reader.open(path, open_file, index.layout(file)) as read:
                sample = read(position, 1).data[0]
            if not isinstance(sample, bytes):
                return None
            check_image(sample, path)
            return own_kind(sample)
        except (DataError, OSError) as error:
            errors.append(message_of(path, error))
    raise DataError(errors[0])
