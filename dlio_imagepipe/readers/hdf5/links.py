"""Opens HDF5 files, and follows what leads out of them: external links, virtual sources and raw external storage."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import h5py
from h5py._objects import phil

from ... import storage
from ...storage.failures import BadFile, damaged, raise_if_storage_failed, reading
from . import scratch
from .checked_chunks import with_checked_chunks
from .encoding import filters_of
from .errors import failed_file
from .virtual import VirtualDataset

_NUMBERED = re.compile(r"(.*[^\d_/-])[_-]?(\d{3,})")  # camera1 and camera2 are two datasets
_MAX_VIRTUAL_DEPTH = 8


def open_file(path: str) -> h5py.File:
    """Opens a local file without a lock, which some file systems lack, and which would keep others from writing.

    Within a process HDF5 shares one handle for each file and driver, and refuses to open it again with other locking.
    The `log` driver, with nothing to log, is the default driver under another name. So the user's own h5py calls never
    meet our handles, nor those of linked files, which inherit the driver.
    """
    with phil:
        for file in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE):
            # Only the handle through which this process writes the file knows what is not yet flushed.
            is_written = file.get_intent() & h5py.h5f.ACC_RDWR and not file.name.startswith(scratch.NAME_PREFIX)
            if is_written and storage.real_path(_path_of(file)) == storage.real_path(path):
                return h5py.File(file.reopen())
        settings = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        settings.set_fapl_log(b"", 0, 0)
        settings.set_file_locking(False, False)
        return h5py.File(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, settings))


@contextmanager
def open_remote(path: str) -> Iterator[h5py.File]:
    """Opens a file of a store that is not mounted. HDF5 would follow each external link into this same file object."""
    with storage.open_file(path) as stream:
        settings = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        settings.set_fileobj_driver(h5py.h5fd.fileobj_driver, stream)
        with h5py.File(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, settings)) as file:
            if hard_and_external(file)[1]:
                _require_local(path)
            yield file


def _require_local(path: str) -> None:
    storage.storage_for(path).local_path(path, "HDF5, to follow external links, virtual sources or raw storage,")


def _path_of(item: h5py.h5f.FileID | h5py.h5d.DatasetID) -> str:
    return os.fsdecode(h5py.h5f.get_name(item))


def hard_and_external(group: h5py.Group) -> tuple[list[str], list[str]]:
    """The names of the hard and of the external links below a group. Soft links only repeat those."""
    names: dict[int, list[str]] = {h5py.h5l.TYPE_HARD: [], h5py.h5l.TYPE_EXTERNAL: []}

    def note(name: bytes, info: h5py.h5l.LinkInfo) -> None:
        names.get(info.type, []).append(name.decode(errors="surrogateescape"))

    group.id.links.visit(note, info=True)
    return names[h5py.h5l.TYPE_HARD], names[h5py.h5l.TYPE_EXTERNAL]


def numbered_series(external_names: list[str]) -> dict[str, list[str]]:
    """Links such as data_000001 and data_000002, in order, by their stem: together they are one series of frames."""
    series: dict[str, list[tuple[int, str]]] = {}
    for name in external_names:
        if found := _NUMBERED.fullmatch(name):
            series.setdefault(found[1], []).append((int(found[2]), name))
    return {stem: [name for _, name in sorted(members)] for stem, members in series.items()}


def follow(file: h5py.File, name: str) -> h5py.HLObject | None:
    """The object of that name, with checked reads; None if there is no such name. A link to nowhere is an error."""
    found = get(file, name)
    if isinstance(found, h5py.Dataset):
        found = VirtualDataset(found, _open_source) if found.is_virtual else with_checked_chunks(found)
        found.intermediate_files = set(_intermediate_files(file, name, found))
    if found is not None:
        return found
    for prefix in _prefixes(name):
        if prefix and get(file, prefix) is None:
            link = file.get(prefix, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                if target := _locate(file.filename, link.filename, "HDF5_EXT_PREFIX"):
                    probe(target)
                raise _missing(prefix, link.path, link.filename)
            if isinstance(link, h5py.SoftLink):
                raise _missing(prefix, link.path, file.filename)
            if link is not None:
                raise damaged(f"{prefix!r} cannot be opened")
            break
    return None


def probe(path: str) -> None:
    """Reads a byte of the file, to raise the storage's own error where HDF5 hides it."""
    with reading(path), storage.storage_for(path).open_raw(path) as file:
        file.read(1)


def _prefixes(name: str) -> Iterator[str]:
    return itertools.accumulate(name.split("/"), lambda head, part: f"{head}/{part}")


def _intermediate_files(file: h5py.File, name: str, dataset: h5py.Dataset) -> Iterator[str]:
    """The files in the middle of a chain of external links."""
    if file.id.fileno == dataset.id.fileno:
        return
    for prefix in _prefixes(name):
        link = file.get(prefix, getlink=True) if prefix.strip("/") else None
        if isinstance(link, h5py.ExternalLink):
            target = _locate(file.filename, link.filename, "HDF5_EXT_PREFIX")
            if target and storage.real_path(target) != storage.real_path(_path_of(dataset.id)):
                yield target
                with open_file(target) as passed:
                    yield from _intermediate_files(passed, link.path + name[len(prefix) :], dataset)
            return


def get(group: h5py.Group, name: str) -> h5py.HLObject | None:
    """Like `Group.get`, which would take a failing storage for a link to nowhere."""
    try:
        return group[name]
    except KeyError as error:
        raise_if_storage_failed(failed_file(error) or group.file.filename, error)
        return None


def _missing(name: str, target: str, target_file: str) -> BadFile:
    return BadFile(
        f"links {name!r} to {target!r} in {target_file}, which is missing or unreadable. "
        "Keep a master file together with its data files."
    )


def other_files(datasets: Iterable[h5py.Dataset], path: str) -> tuple[str, ...]:
    """Checks that all of the datasets can be read, and returns the real paths of the files they need beside `path`."""
    others = set().union(*map(check_readable, datasets)) - {path}
    return tuple(sorted(set(map(storage.real_path, others)) - {storage.real_path(path)})) if others else ()


def check_readable(dataset: h5py.Dataset, depth: int = 0, by_hdf5: bool = False) -> set[str]:
    """Loads a dataset's filters, and returns the files that it draws on. HDF5 would fill in for a missing one.

    The engine decodes its own filters, unless HDF5 reads the dataset as the source of an irregular virtual one.
    """
    settings = dataset.id.get_create_plist()
    if settings.get_nfilters() and (by_hdf5 or getattr(dataset, "engine_filters", None) is None):
        _load_filters(dataset)
    path, is_virtual = _path_of(dataset.id), settings.get_layout() == h5py.h5d.VIRTUAL
    files = {path, *getattr(dataset, "intermediate_files", ())}  # `follow` sets the attribute
    if not (is_virtual or settings.get_external_count()):
        return files
    _require_local(path)
    if not is_virtual:
        return files.union(_raw_files(dataset, settings))
    if depth > _MAX_VIRTUAL_DEPTH:
        raise BadFile(f"nests virtual datasets deeper than the limit of {_MAX_VIRTUAL_DEPTH}, or in a circle.")
    mappings: dict[tuple[str, str], list[int]] = {}
    for i in range(settings.get_virtual_count()):
        mappings.setdefault((settings.get_virtual_filename(i), settings.get_virtual_dsetname(i)), []).append(i)
    by_hdf5 = by_hdf5 or not (isinstance(dataset, VirtualDataset) and dataset.is_regular())
    for names, numbers in mappings.items():
        for source in _virtual_sources(dataset, *names):
            if not all(
                _covers(source, settings.get_virtual_srcspace(i), settings.get_virtual_vspace(i)) for i in numbers
            ):
                raise damaged(f"its source {source.name!r} in {source.file.filename} is smaller than what it maps")
            files |= check_readable(source, depth + 1, by_hdf5)
    return files


def _covers(source: h5py.Dataset, taken: h5py.h5s.SpaceID, filled: h5py.h5s.SpaceID) -> bool:
    """Whether a source has all that a mapping takes from it. An unlimited mapping takes what there is."""
    if _is_unlimited(taken) or _is_unlimited(filled) or not filled.get_select_npoints():
        return True
    if taken.get_select_type() == h5py.h5s.SEL_ALL:
        return bool((source.size or 0) >= filled.get_select_npoints())
    _, last = taken.get_select_bounds()
    return len(last) == source.ndim and all(place < side for place, side in zip(last, source.shape, strict=True))


def _is_unlimited(space: h5py.h5s.SpaceID) -> bool:
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, counts, blocks = space.get_regular_hyperslab()
    return h5py.h5s.UNLIMITED in (*counts, *blocks)


def _load_filters(dataset: h5py.Dataset) -> None:
    for code, _, name in filters_of(dataset):
        if h5py.h5z.filter_avail(code):
            continue
        needs = f"needs the HDF5 filter {code} ({'unnamed' if name == str(code) else name})"
        try:
            import hdf5plugin  # noqa: F401  (registers its filters)
        except ImportError:
            raise BadFile(f"{needs}. Install the extra: pip install 'dlio_imagepipe[hdf5plugin]'.") from None
        if not h5py.h5z.filter_avail(code):
            raise BadFile(f"{needs}, which hdf5plugin does not have. Put the filter on HDF5_PLUGIN_PATH.")


def _raw_files(dataset: h5py.Dataset, settings: h5py.h5p.PropDCID) -> Iterator[str]:
    """Each is checked, since HDF5 reads zeros past the end of a raw external file."""
    rest = dataset.nbytes
    for position in range(settings.get_external_count()):
        name, offset, size = settings.get_external(position)
        raw = os.fsdecode(os.path.join(dataset.id.get_access_plist().get_efile_prefix(), name))
        used = min(size, rest)
        if not used:
            continue
        status = storage.status_of(raw)
        if not status or status.kind != "file" or status.size < offset + used:
            raise BadFile(
                f"keeps its data in {raw}, which is missing or too short. "
                "HDF5 looks for a relative name in the working directory, or under HDF5_EXTFILE_PREFIX."
            )
        rest -= used
        yield raw


def _virtual_sources(dataset: h5py.Dataset, file_pattern: str, name_pattern: str) -> Iterator[h5py.Dataset]:
    """One source or, where the names count blocks with %b, as many as exist."""
    numbered = "%b" in file_pattern + name_pattern
    for block in itertools.count() if numbered else [0]:
        file_name, name = _numbered(file_pattern, block), _numbered(name_pattern, block)
        if path := _locate(dataset.file.filename, file_name, "HDF5_VDS_PREFIX"):
            with open_file(path) as file:
                source = follow(file, name)
                if isinstance(source, h5py.Dataset):
                    yield source
                    continue
        if block == 0:
            raise _missing(dataset.name, name, file_name)
        return


def _open_source(dataset: h5py.Dataset, file_pattern: str, name_pattern: str) -> h5py.Dataset:
    """The first source of a mapping. Its file stays open as long as it does."""
    file_name, name = _numbered(file_pattern, 0), _numbered(name_pattern, 0)
    path = _locate(dataset.file.filename, file_name, "HDF5_VDS_PREFIX")
    source = follow(open_file(path), name) if path else None
    if not isinstance(source, h5py.Dataset):
        raise _missing(dataset.name, name, file_name)
    return source


def _numbered(pattern: str, block: int) -> str:
    return pattern.replace("%b", str(block)).replace("%%", "%")


def _locate(master: str, name: str, prefix_variable: str) -> str | None:
    """Where HDF5 looks for a linked file, in its order."""
    if name == ".":
        return master
    folder = os.path.dirname(os.path.abspath(master))
    prefixes = os.environ.get(prefix_variable, "").replace("${ORIGIN}", folder).split(":")
    relative = os.path.basename(name) if os.path.isabs(name) else name
    folders = [*filter(None, prefixes), folder, "", os.path.dirname(storage.real_path(master))]
    places = [name] * os.path.isabs(name) + [os.path.join(place, relative) for place in folders]
    return next(filter(storage.is_file, places), None)
