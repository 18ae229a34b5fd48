"""Opens HDF5 files, and follows what leads out of them: external links, virtual sources and raw external storage."""

import itertools
import os
import re
import stat
from collections.abc import Iterator

import h5py
from h5py._objects import phil

from ...storage.failures import BadFile, damaged, raise_if_storage_failed
from .checked import checked

_NUMBERED = re.compile(r"(.*[^\d_/-])[_-]?(\d{3,})")  # camera1 and camera2 are two datasets
_MAX_VIRTUAL_DEPTH = 8


def open_file(path: str) -> h5py.File:
    """Without a lock, which some file systems lack, and which would keep other processes from writing.

    Within a process HDF5 shares one handle for each file and driver, and refuses to open it again with other locking.
    The `log` driver, with nothing to log, is the default driver under another name. So the user's own h5py calls never
    meet our handles, nor those of linked files, which inherit the driver.
    """
    with phil:
        for file in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE):
            # Only the handle through which this process writes the file knows what is not yet flushed.
            if file.get_intent() & h5py.h5f.ACC_RDWR and _real_path(file) == os.path.realpath(path):
                return h5py.File(file.reopen())
        settings = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        settings.set_fapl_log(b"", 0, 0)
        settings.set_file_locking(False, False)
        return h5py.File(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, settings))


def _real_path(item: h5py.h5f.FileID | h5py.h5d.DatasetID) -> str:
    return os.path.realpath(os.fsdecode(h5py.h5f.get_name(item)))


def numbered_runs(external_names: list[str]) -> dict[str, list[str]]:
    """Links such as data_000001 and data_000002, in order, by their stem: together they are one run of frames."""
    runs: dict[str, list[tuple[int, str]]] = {}
    for name in external_names:
        if found := _NUMBERED.fullmatch(name):
            runs.setdefault(found[1], []).append((int(found[2]), name))
    return {stem: [name for _, name in sorted(members)] for stem, members in runs.items()}


def follow(file: h5py.File, name: str) -> h5py.HLObject | None:
    """None if the file has no such name. A link to nowhere is an error."""
    found = _get(file, name)
    if isinstance(found, h5py.Dataset):
        found = checked(found, _open_source)
        found.passed_files = set(_passed_files(file, name, found))
    if found is not None:
        return found
    for prefix in _prefixes(name):
        if prefix and _get(file, prefix) is None:
            link = file.get(prefix, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                # HDF5 does not tell why a target failed. Reading it raises the error of a failing storage.
                if target := _locate(file.filename, link.filename, "HDF5_EXT_PREFIX"):
                    with open(target, "rb") as stored:
                        os.fstat(stored.fileno())
                        stored.read(1)
                raise _missing(prefix, link.path, link.filename)
            if isinstance(link, h5py.SoftLink):
                raise _missing(prefix, link.path, file.filename)
            if link is not None:
                raise damaged(f"{prefix!r} cannot be opened")
            break
    return None


def _prefixes(name: str) -> Iterator[str]:
    return itertools.accumulate(name.split("/"), lambda head, part: f"{head}/{part}")


def _passed_files(file: h5py.File, name: str, dataset: h5py.Dataset) -> Iterator[str]:
    """The files in the middle of a chain of external links."""
    if file.id.fileno == dataset.id.fileno:
        return
    for prefix in _prefixes(name):
        link = file.get(prefix, getlink=True) if prefix.strip("/") else None
        if isinstance(link, h5py.ExternalLink):
            target = _locate(file.filename, link.filename, "HDF5_EXT_PREFIX")
            if target and os.path.realpath(target) != _real_path(dataset.id):
                yield os.path.realpath(target)
                with open_file(target) as passed:
                    yield from _passed_files(passed, link.path + name[len(prefix) :], dataset)
            return


def _get(file: h5py.File, name: str) -> h5py.HLObject | None:
    try:
        return file[name]
    except KeyError as error:
        raise_if_storage_failed(file.filename, error)
        return None


def _file_size(path: str) -> int | None:
    """None if there is no such file. `os.path.isfile` would say the same of a failing storage."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise_if_storage_failed(path, error)
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _missing(name: str, target: str, target_file: str) -> BadFile:
    return BadFile(
        f"links {name!r} to {target!r} in {target_file}, which is missing or unreadable. "
        "Keep a master file together with its data files."
    )


def prepare(dataset: h5py.Dataset, depth: int = 0) -> set[str]:
    """Make sure that all of a dataset can be read, and return the real paths of the files that it draws on.

    HDF5 itself gives fill values for a missing source.
    """
    settings = dataset.id.get_create_plist()
    _load_filters(settings)
    files = {_real_path(dataset.id), *map(os.path.realpath, _raw_files(dataset, settings))}
    files.update(getattr(dataset, "passed_files", ()))  # which `follow` has noted
    if settings.get_layout() != h5py.h5d.VIRTUAL:
        return files
    if depth > _MAX_VIRTUAL_DEPTH:
        raise BadFile(f"nests virtual datasets deeper than the limit of {_MAX_VIRTUAL_DEPTH}, or in a circle.")
    mappings: dict[tuple[str, str], list[int]] = {}
    for i in range(settings.get_virtual_count()):
        mappings.setdefault((settings.get_virtual_filename(i), settings.get_virtual_dsetname(i)), []).append(i)
    for names, numbers in mappings.items():
        for source in _virtual_sources(dataset, *names):
            if not all(
                _covers(source, settings.get_virtual_srcspace(i), settings.get_virtual_vspace(i)) for i in numbers
            ):
                raise damaged(f"its source {source.name!r} in {source.file.filename} is smaller than what it maps")
            files |= prepare(source, depth + 1)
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


def _load_filters(settings: h5py.h5p.PropDCID) -> None:
    for position in range(settings.get_nfilters()):
        code, _, _, name = settings.get_filter(position)
        if h5py.h5z.filter_avail(code):
            continue
        needs = f"needs the HDF5 filter {code} ({name.decode(errors='replace').partition(';')[0] or 'unnamed'})"
        try:
            import hdf5plugin  # noqa: F401  (registers its filters)
        except ImportError:
            raise BadFile(f"{needs}. Install the extra: pip install 'dlio_imagepipe[hdf5plugin]'.") from None
        if not h5py.h5z.filter_avail(code):
            raise BadFile(f"{needs}, which hdf5plugin does not have. Put the filter on HDF5_PLUGIN_PATH.")


def _raw_files(dataset: h5py.Dataset, settings: h5py.h5p.PropDCID) -> Iterator[str]:
    """Each is checked, since HDF5 reads zeros past the end of a raw external file."""
    rest = dataset.nbytes if settings.get_external_count() else 0
    for position in range(settings.get_external_count()):
        name, offset, size = settings.get_external(position)
        raw = os.fsdecode(os.path.join(dataset.id.get_access_plist().get_efile_prefix(), name))
        used = min(size, rest)
        if not used:
            continue
        if (_file_size(raw) or 0) < offset + used:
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
    folders = [*filter(None, prefixes), folder, "", os.path.dirname(os.path.realpath(master))]
    places = [name] * os.path.isabs(name) + [os.path.join(place, relative) for place in folders]
    return next((place for place in places if _file_size(place) is not None), None)
