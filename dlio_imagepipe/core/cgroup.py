"""The limits that control groups, version 1 or 2, put on this process. A parent group's limit binds too."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MOUNTS = Path("/sys/fs/cgroup")


def own_groups() -> str:
    with suppress(FileNotFoundError):  # a kernel without control groups
        return Path("/proc/self/cgroup").read_text()
    return ""


def cpu_quota(memberships: str, mounts: Path) -> tuple[str, float]:
    """The group with the tightest quota, and that quota in cores."""
    return _tightest({folder: _quota_of(folder) for folder in _folders("cpu", memberships, mounts)})


def memory_limit(memberships: str, mounts: Path) -> tuple[str, float]:
    """The group with the tightest limit, and that limit in bytes. The page cache counts towards it."""
    return _tightest({folder: _memory_of(folder) for folder in _folders("memory", memberships, mounts)})


def throttled_seconds(memberships: str, mounts: Path) -> float:
    """How long quotas have stopped this process's groups so far. The kernel sums it over cores."""
    seconds = 0.0
    for folder in _folders("cpu", memberships, mounts):
        words = _words(folder / "cpu.stat")
        counts = dict(zip(words[::2], words[1::2], strict=False))
        seconds += int(counts.get("throttled_usec", 0)) / 1e6 + int(counts.get("throttled_time", 0)) / 1e9
    return seconds


def _folders(controller: str, memberships: str, mounts: Path) -> Iterator[Path]:
    for line in memberships.splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            for level in (Path(group), *Path(group).parents):
                yield mounts / controllers / level.relative_to("/")


def _tightest(limits: dict[Path, float]) -> tuple[str, float]:
    """Among equal limits the outermost group wins, since more ranks share it."""
    found = [(str(folder), limit) for folder, limit in reversed(limits.items()) if limit < math.inf]
    return min(found, key=lambda pair: pair[1], default=("", math.inf))


def _words(*files: Path) -> list[str]:
    with suppress(OSError):
        return [word for file in files for word in file.read_text().split()]
    return []


def _quota_of(folder: Path) -> float:
    words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
    return int(words[0]) / int(words[1]) if words and words[0].isdigit() else math.inf


def _memory_of(folder: Path) -> float:
    words = (word for name in ("memory.max", "memory.high", "memory.limit_in_bytes") for word in _words(folder / name))
    return min((int(word) for word in words if word.isdigit()), default=math.inf)
