"""Parsers of the kernel's counters for a whole host. Each gives running totals in bytes, or is empty on failure."""

import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

from .base import Counters
from .mounts import unescape

ROOT = Path("/")

_NFS_MOUNT = re.compile(r"^device \S+ mounted on (\S+) with fstype nfs.*\n(?:(?!device ).*\n)*?\tbytes:\s(.*)", re.M)
_LUSTRE_FOLDERS = ("proc/fs/lustre", "sys/kernel/debug/lustre")
_LUSTRE_SUM = re.compile(r"^read_bytes +\d+ samples \[bytes\] \d+ \d+ (\d+)", re.M)
_LUSTRE_HISTOGRAM = re.compile(r"^pages per rpc.*\n((?:\d+:.*\n)*)", re.M)
_SATURATED = 2**32 - 1  # an old InfiniBand adapter's counter stops here


def _text(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def _glob(pattern: str) -> list[Path]:
    with suppress(PermissionError):  # only root may look into debugfs
        return list(ROOT.glob(pattern))
    return []


def nfs(mount_point: str) -> Counters:
    """What programs have read from a mount, and what the mount has fetched from its server."""
    mounts = {unescape(point): line for point, line in _NFS_MOUNT.findall(_text(ROOT / "proc/self/mountstats"))}
    if mount_point not in mounts:
        return {}
    buffered, _, direct, _, from_server, *_ = map(int, mounts[mount_point].split())
    return {("read", ""): buffered + direct, ("fetched", ""): from_server}


def _lustre_files(file_system: str, name: str) -> dict[str, str]:
    """The text of the file `name` for each storage target."""
    paths = (path for folder in _LUSTRE_FOLDERS for path in _glob(f"{folder}/osc/{file_system}-OST*/{name}"))
    return {path.parent.name: text for path in paths if (text := _text(path))}


def lustre_stats(file_system: str) -> Counters:
    """Exact sums. A target that has served no read has no line for reads."""
    return {
        (bound, target): sum(map(int, _LUSTRE_SUM.findall(text)))
        for target, text in _lustre_files(file_system, "stats").items()
        for bound in ("least", "most")
    }


def lustre_rpc_stats(file_system: str) -> Counters:
    """The histogram's row N counts the requests of more than N / 2 pages and at most N."""
    counters: Counters = {}
    for target, text in _lustre_files(file_system, "rpc_stats").items():
        if not (histogram := _LUSTRE_HISTOGRAM.search(text)):
            return {}
        rows = [(int(pages), int(reads)) for pages, reads in re.findall(r"^(\d+):\s+(\d+)", histogram[1], re.M)]
        counters["least", target] = mmap.PAGESIZE * sum((pages // 2 + 1) * reads for pages, reads in rows)
        counters["most", target] = mmap.PAGESIZE * sum(pages * reads for pages, reads in rows)
    return counters


def ports() -> Counters:
    """What every network and InfiniBand port has received. Empty if data can bypass these counters."""
    # Only the host's own network namespace has this setting. A container does not see the traffic of a host's mount.
    if not (ROOT / "proc/sys/net/core/netdev_max_backlog").exists() or _glob("sys/class/cxi/*"):  # cxi is Slingshot
        return {}
    interfaces = re.findall(r"^ *(\S+): *(\d+)", _text(ROOT / "proc/net/dev"), re.M)
    counters: Counters = {("ports", name): int(received) for name, received in interfaces}
    for port in _glob("sys/class/infiniband/*/ports/*"):
        words = _text(port / "counters/port_rcv_data").strip()
        if not words.isdigit() or int(words) == _SATURATED:
            return {}
        counters["ports", str(port)] = 4 * int(words)
    return counters


def has_infiniband() -> bool:
    return any("InfiniBand" in _text(path) for path in _glob("sys/class/infiniband/*/ports/*/link_layer"))


def disks() -> Counters:
    """What the host has read from all its block devices."""
    kibibytes = re.search(r"^pgpgin (\d+)", _text(ROOT / "proc/vmstat"), re.M)
    return {("disks", ""): 1024 * int(kibibytes[1])} if kibibytes else {}
