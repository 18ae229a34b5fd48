"""A job's own folder of checkpoints, and the manifest that lists them. Its name is unique, so jobs never meet."""

import json
import os
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field

from ..core import units
from ..core.errors import DataError
from ..storage import exists, open_file, status_of, storage_for
from ..storage.failures import raise_unless_forbidden
from .shard import Shard

_VERSION = 1
_MANIFEST = "checkpoints.json"
_JOURNAL = "checkpoints.journal"  # a line for each checkpoint that follows the first, until the job ends


@dataclass
class CheckpointFolder:
    path: str
    size: int  # of one checkpoint, over all ranks
    ranks: int
    seed: int
    labels: list[str] = field(default_factory=list)  # the last may still be being written

    @classmethod
    def new(cls, parent: str, size: int, ranks: int) -> "CheckpointFolder":
        """Nothing is written yet. The seed is new too, or storage could deduplicate one job against the last."""
        name = time.strftime("job-%Y%m%d-%H%M%S-") + secrets.token_hex(4)
        return cls(os.path.join(parent, name), size, ranks, secrets.randbits(52))

    @classmethod
    def kept(cls, parent: str, size: int, ranks: int) -> "CheckpointFolder":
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
            return cls(path, facts["size"], facts["ranks"], int(facts["seed"]), labels)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"{manifest} cannot be read ({error}). Write the checkpoints again.") from error

    def shard(self, number: int, rank: int) -> Shard:
        whole, rest = divmod(self.size, self.ranks)
        path = os.path.join(self.path, f"{self.labels[number]}-rank{rank}.ckpt")
        return Shard(path, whole + (rank < rest), self.seed + number, rank)

    def record_newest(self) -> None:
        """Rewriting the manifest for each checkpoint would cost time by the square of their number."""
        if len(self.labels) == 1:
            self._write_manifest()
        else:
            storage_for(self.path).append(os.path.join(self.path, _JOURNAL), f"{self.labels[-1]}\n".encode())

    def merge_journal(self) -> None:
        """Into the manifest. Both are read from storage, since `labels` may end with a checkpoint that is not whole."""
        if exists(journal := os.path.join(self.path, _JOURNAL)):
            self._load(self.path)._write_manifest()
            storage_for(journal).remove(journal)

    def remove_shards(self, rank: int) -> None:
        for number in range(len(self.labels)):
            storage_for(self.path).remove(self.shard(number, rank).path)

    def clean_up(self, ranks: range, keep_whole: bool) -> None:
        """Remove these ranks' files after a fault. Any other file stays, and the folder with it."""
        storage = storage_for(self.path)
        with suppress(OSError, DataError):
            if 0 in ranks:
                storage.discard_below(self.path)
            for rank in ranks:
                storage.discard(self.shard(len(self.labels) - 1, rank).path)
                if not keep_whole:
                    self.remove_shards(rank)
            if keep_whole and 0 in ranks:
                self.merge_journal()
            storage.remove_folder(self.path)

    def _write_manifest(self) -> None:
        facts = {"version": _VERSION, "size": self.size, "ranks": self.ranks, "seed": self.seed, "labels": self.labels}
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
