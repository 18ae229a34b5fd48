"""A job's own folder of checkpoints. Its name is unique, so no job meets another's files."""

import json
import os
import re
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..core import units
from ..core.errors import ConfigError, DataError
from ..storage.durable import make_folder, sync_file, sync_folder
from .file import PARTIAL, Share

FOLDER_KEY = "workload.checkpoint.checkpoint_folder"

_VERSION = 1
_MANIFEST = "checkpoints.json"
_JOURNAL = "checkpoints.journal"  # a line for each checkpoint that follows the first, until the job ends
_NAME = re.compile(rf"(?P<label>.+)-rank(?P<rank>\d+)\.ckpt({re.escape(PARTIAL)})?")


@dataclass
class Store:
    folder: Path
    size: int  # of one checkpoint, over all ranks
    ranks: int
    seed: int
    labels: list[str] = field(default_factory=list)

    @classmethod
    def new(cls, parent: Path, size: int, ranks: int) -> "Store":
        """Nothing is written yet. The seed is new too, or storage could deduplicate one job against the last."""
        name = time.strftime("job-%Y%m%d-%H%M%S-") + secrets.token_hex(4)
        return cls(parent / name, size, ranks, secrets.randbits(52))

    @classmethod
    def kept(cls, parent: Path, size: int, ranks: int) -> "Store":
        """That of `parent` itself, or the newest below it."""
        manifests = [*parent.glob(_MANIFEST)] or [*parent.glob(f"job-*/{_MANIFEST}")]
        if not manifests:
            raise DataError(
                f"{parent} holds no checkpoints to read. Write some with workload.checkpoint.num_checkpoints_write=N "
                "and workload.checkpoint.keep_files=true."
            )
        store = cls._load(max(manifests, key=_last_written))
        if (store.size, store.ranks) != (size, ranks):
            raise DataError(
                f"{store.folder} holds checkpoints of {store.size:,} bytes by {units.count(store.ranks, 'rank')}, but "
                f"this job has {size:,} bytes and {units.count(ranks, 'rank')}. Read them as they were written."
            )
        return store

    @classmethod
    def _load(cls, manifest: Path) -> "Store":
        try:
            facts = json.loads(manifest.read_bytes())
            if facts["version"] > _VERSION:
                raise DataError(f"{manifest} has version {facts['version']}, newer than {_VERSION}. Upgrade.")
            labels = list(facts["labels"])
            with suppress(FileNotFoundError):  # it remains after a job that did not end in order
                journal = manifest.with_name(_JOURNAL).read_text().split("\n")[:-1]  # whole lines
                labels += journal[len(labels) - 1 :]
            return cls(manifest.parent, facts["size"], facts["ranks"], int(facts["seed"]), labels)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"{manifest} cannot be read ({error}). Write the checkpoints again.") from error

    def share(self, number: int, rank: int) -> Share:
        whole, rest = divmod(self.size, self.ranks)
        path = self.folder / f"{self.labels[number]}-rank{rank}.ckpt"
        return Share(path, whole + (rank < rest), self.seed + number, rank)

    def make(self) -> None:
        make_folder(self.folder)

    def check_room(self, needed: int) -> None:
        status = os.statvfs(self.folder)
        if status.f_blocks and (free := status.f_bavail * status.f_frsize) < needed:
            raise ConfigError(
                f"The checkpoints need {units.size(needed)}, but {self.folder.parent} has {units.size(free)} free. "
                f"Free some, write fewer, or choose another {FOLDER_KEY}."
            )

    def record_newest(self) -> None:
        """Rewriting the manifest for each checkpoint would cost time by the square of their number."""
        if len(self.labels) == 1:
            self.write_manifest()
            return
        with open(self.folder / _JOURNAL, "a") as journal:
            journal.write(self.labels[-1] + "\n")
            sync_file(journal)

    def write_manifest(self) -> None:
        facts = {"version": _VERSION, "size": self.size, "ranks": self.ranks, "seed": self.seed, "labels": self.labels}
        partial = self.folder / (_MANIFEST + PARTIAL)
        with open(partial, "w") as file:
            json.dump(facts, file)
            sync_file(file)
        partial.rename(self.folder / _MANIFEST)
        sync_folder(self.folder)
        (self.folder / _JOURNAL).unlink(missing_ok=True)

    def complete_manifest(self) -> None:
        """From what is recorded on storage, since `labels` may end with a checkpoint that is not whole."""
        if (self.folder / _JOURNAL).exists():
            self._load(self.folder / _MANIFEST).write_manifest()

    def remove_share(self, rank: int) -> None:
        for number in range(len(self.labels)):
            self.share(number, rank).path.unlink(missing_ok=True)

    def remove_rest(self, ranks: range, keep_whole: bool) -> None:
        """The files of these ranks. Any other file stays, and the folder with it."""
        labels = set(self.labels)
        with suppress(OSError, DataError):
            for name in os.listdir(self.folder):
                match = _NAME.fullmatch(name)
                ours = match and match["label"] in labels and int(match["rank"]) in ranks
                if ours and (name.endswith(PARTIAL) or not keep_whole):
                    (self.folder / name).unlink(missing_ok=True)
            if keep_whole and 0 in ranks:
                self.complete_manifest()
            self.folder.rmdir()


def _last_written(manifest: Path) -> float:
    return max(path.stat().st_mtime for path in (manifest, manifest.with_name(_JOURNAL)) if path.exists())
