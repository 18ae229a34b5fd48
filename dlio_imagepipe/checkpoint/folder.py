"""A job's own folder of checkpoints, and the manifest that lists them. Its name is unique, so jobs never meet."""

import json
import os
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..core import units
from ..core.errors import DataError
from ..storage import exists, open_file, status_of, storage_for
from ..storage.failures import raise_unless_forbidden
from .plan import Files
from .shard import Shard, shards_of

_VERSION = 2  # adds the layout. Without one a manifest is written as version 1, which older releases read too
_MANIFEST = "checkpoints.json"
_JOURNAL = "checkpoints.journal"  # a line for each checkpoint that follows the first, until the job ends


@dataclass
class CheckpointFolder:
    path: str
    size: int  # of one checkpoint, over all ranks
    ranks: int
    seed: int
    labels: list[str] = field(default_factory=list)  # the checkpoints' names; the last may be unfinished
    layout: dict[str, Any] = field(default_factory=dict)  # the settings that shape the files, where not the defaults

    @classmethod
    def new(cls, parent: str, size: int, ranks: int, layout: dict[str, Any]) -> "CheckpointFolder":
        """Nothing is written yet. The seed is new too, or storage could deduplicate one job against the last."""
        name = time.strftime("job-%Y%m%d-%H%M%S-") + secrets.token_hex(4)
        return cls(os.path.join(parent, name), size, ranks, secrets.randbits(52), layout=layout)

    @classmethod
    def kept(cls, parent: str, size: int, ranks: int, layout: dict[str, Any]) -> "CheckpointFolder":
        """One that an earlier job has left: `parent` itself, or else the newest in it."""
        paths = [parent] if _has_manifest(parent) else list(filter(_has_manifest, _job_folders(parent)))
        if not paths:
            raise DataError(
                f"{parent} holds no checkpoints to read. Write some with workload.checkpoint.num_checkpoints_write=N "
                "and workload.checkpoint.keep_files=true."
            )
        folder = cls._load(max(paths, key=_last_written))
        if (folder.size, folder.ranks) != (size, ranks):
            raise DataError(
                f"{folder.path} holds checkpoints of {folder.size:,} bytes by {units.count(folder.ranks, 'rank')}, but "
                f"this job has {size:,} bytes and {units.count(ranks, 'rank')}. Read them as they were written."
            )
        ours = json.loads(json.dumps(layout))
        if differing := sorted(key for key in ours | folder.layout if ours.get(key) != folder.layout.get(key)):
            settings = ", ".join(f"{key}={folder.layout.get(key, 'the default')}" for key in differing)
            raise DataError(f"{folder.path} holds checkpoints with {settings}. Read them as they were written.")
        return folder

    @classmethod
    def _load(cls, path: str) -> "CheckpointFolder":
        manifest = os.path.join(path, _MANIFEST)
        try:
            with open_file(manifest) as file:
                facts = json.load(file)
            if facts["version"] > _VERSION:
                raise DataError(f"{manifest} has version {facts['version']}, newer than {_VERSION}. Upgrade.")
            labels = list(facts["labels"])
            with suppress(FileNotFoundError), open_file(os.path.join(path, _JOURNAL)) as journal:  # left by a kill
                whole_lines = journal.read().decode().split("\n")[:-1]
                labels += whole_lines[len(labels) - 1 :]
            return cls(path, facts["size"], facts["ranks"], int(facts["seed"]), labels, dict(facts.get("layout", {})))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"{manifest} cannot be read ({error}). Write the checkpoints again.") from error

    def shards(self, number: int, files: Files, rank: int) -> list[Shard]:
        """One rank's part of the checkpoint `labels[number]`."""
        return shards_of(files, os.path.join(self.path, self.labels[number]), self.seed + number, rank)

    def record_newest(self) -> None:
        """Later labels go to the journal, since rewriting the manifest each time would take quadratic time."""
        if len(self.labels) == 1:
            self._write_manifest()
        else:
            storage_for(self.path).append(os.path.join(self.path, _JOURNAL), f"{self.labels[-1]}\n".encode())

    def merge_journal(self) -> None:
        """Merges the journal into the manifest. Both are reread, since `labels` may name an unfinished checkpoint."""
        if exists(journal := os.path.join(self.path, _JOURNAL)):
            self._load(self.path)._write_manifest()
            storage_for(journal).remove(journal)

    def remove(self, paths: Iterable[str]) -> None:
        """Remove these files, and the subfolders that this leaves empty."""
        storage, folders = storage_for(self.path), set()
        for path in paths:
            storage.remove(path)
            folders.add(os.path.dirname(path))
        for folder in folders - {self.path}:
            storage.remove_folder(folder)

    def clean_up(self, unfinished: Iterable[str], unwanted: Iterable[str], *, is_rank_0: bool) -> None:
        """Remove these files after a fault. Any other file stays, and the folder with it."""
        storage = storage_for(self.path)
        with suppress(OSError, DataError):
            if is_rank_0:
                storage.discard_below(self.path)
            for path in unfinished:
                storage.discard(path)
            self.remove(unwanted)
            if is_rank_0:
                self.merge_journal()
            storage.remove_folder(self.path)

    def _write_manifest(self) -> None:
        facts = {"version": 1, "size": self.size, "ranks": self.ranks, "seed": self.seed, "labels": self.labels}
        facts |= {"version": _VERSION, "layout": self.layout} if self.layout else {}
        with storage_for(self.path).publish(os.path.join(self.path, _MANIFEST)) as file:
            file.write(json.dumps(facts).encode())


def _job_folders(parent: str) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return [
            os.path.join(parent, one.name) for one in storage_for(parent).list(parent) if one.name.startswith("job-")
        ]
    return []


def _has_manifest(path: str) -> bool:
    try:
        return exists(os.path.join(path, _MANIFEST))
    except DataError as error:
        raise_unless_forbidden(path, error)  # another user's job may be private
        return False


def _last_written(path: str) -> int:
    return max(status.modified_ns for name in (_MANIFEST, _JOURNAL) if (status := status_of(os.path.join(path, name))))
