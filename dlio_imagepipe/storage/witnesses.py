"""The best witness of each mounted file system. docs/storage.md says what each can prove, and why."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..core.usage import read_bytes
from . import counters
from .base import Counters, Fetched, Witness

_ALL = frozenset({"cold", "mixed", "warm"})
_IN_MEMORY = ("tmpfs", "ramfs")
_ON_A_DEVICE = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "vfat", "exfat", "squashfs", "erofs")
LOCAL_TYPES = (*_IN_MEMORY, *_ON_A_DEVICE, "overlay", "zfs")
_COMPRESSED = ("squashfs", "erofs")
_NO_REAL_DEVICE = re.compile(r"/dev/(loop|z?ram|zd)\d|/dev/zvol/")  # memory may serve what is read from these
# Where each one's data is counted as it enters a host. GPFS may reach its disks directly, and FUSE may do anything.
_INFLOWS = {
    **dict.fromkeys(("lustre", "beegfs", "wekafs", "ceph", "cifs", "smb3", "nfs", "nfs4"), ("ports",)),
    **dict.fromkeys(("gpfs", "fuse", "fuseblk"), ("ports", "disks")),
    "zfs": ("disks",),
}
_NEVER_OVERCHARGE = ("lustre", "beegfs")  # their read_bytes may miss fetches, but never counts a cache hit
_OWN_CACHES = {
    "zfs": "ZFS's ARC",
    "gpfs": "GPFS's page pool",
    **dict.fromkeys(("fuse", "fuseblk"), "any cache of the FUSE program"),
}
_WITHOUT_PAGE_CACHE = ("zfs", "gpfs")


@dataclass(frozen=True)
class _Mounted(Witness):
    """The kernel's read_bytes is recorded on every file system, but is evidence only for what `proves` names."""

    evictable: bool = True
    read_host: Callable[[], Counters] = dict

    def fetched_bytes(self, pid: int) -> float:
        return read_bytes(pid)

    def host_counters(self) -> Counters:
        return self.read_host()


class _Nfs(_Mounted):
    def bounds(self, read: float, charged: float, counted: Mapping[str, float]) -> Fetched:
        """Other programs' reads may all have been fetched, and so may any of ours that this mount did not count."""
        of_others = counted["read"] - read
        return Fetched(counted["fetched"] - max(of_others, 0), counted["fetched"] + max(-of_others, 0))


class _Lustre(_Mounted):
    def bounds(self, read: float, charged: float, counted: Mapping[str, float]) -> Fetched:
        """read_bytes narrows the histogram's range from below."""
        least = np.fmax(counted["least"], np.minimum(counted["most"], charged))
        return Fetched(least, counted["most"] if "warm" in self.proves else math.inf)


@dataclass(frozen=True)
class _Inflow(_Mounted):
    """No more can have come from the storage than has entered the host. It confirms read_bytes, if that proves cold."""

    ways: tuple[str, ...] = ()

    def bounds(self, read: float, charged: float, counted: Mapping[str, float]) -> Fetched:
        entered = sum(counted[way] for way in self.ways)
        return Fetched(
            np.minimum(entered, charged) if "cold" in self.proves else 0, entered if "warm" in self.proves else math.inf
        )


def witness_of(mount: Mapping[str, str]) -> Witness:
    """`mount` is what `mounts.describe_file_system` gives."""
    kind, options = mount["type"].partition(".")[0], mount["options"].split(",")
    if kind in _IN_MEMORY:
        return _Mounted("memory", frozenset({"warm"}), in_memory=True)
    if kind in _ON_A_DEVICE:
        return _of_device(kind, mount["source"], options)
    witness: Witness | None = None
    if kind in ("nfs", "nfs4") and (read_mount := partial(counters.nfs, mount["mount_point"]))():
        witness = _Nfs("mountstats", _ALL, counts_host=True, read_host=read_mount)
    elif kind == "lustre":
        witness = _of_lustre(mount)
    elif kind == "overlay":  # its layers may be on any file system, and a container cannot see which
        witness = _of_inflow(("disks",), {"cold"})
    # Weka's client drives Ethernet ports by itself, past the kernel's counters, unless it is told to use UDP.
    is_hidden = kind == "wekafs" and "net=udp" not in options and not counters.has_infiniband()
    if not witness and kind in _INFLOWS and not is_hidden:
        witness = _of_inflow(_INFLOWS[kind], _ALL if kind in _NEVER_OVERCHARGE else {"warm"})
    if not witness and kind in _NEVER_OVERCHARGE:
        witness = _Mounted("read_bytes", frozenset({"cold"}), in_pages=True)
    has_disk_cache = any(option.partition("=")[0] == "fsc" for option in options)
    return replace(
        witness or _Mounted(),
        own_cache="FS-Cache on the local disk" if has_disk_cache else _OWN_CACHES.get(kind, ""),
        evictable=kind not in _WITHOUT_PAGE_CACHE,
    )


def _of_device(kind: str, source: str, options: list[str]) -> Witness:
    if "dax" in options or "dax=always" in options:  # no read passes the block layer
        return _Mounted()
    proves = _ALL
    if kind in _COMPRESSED or any(option.startswith("compress") for option in options):
        proves &= {"cold"}
    if is_backed := bool(_NO_REAL_DEVICE.match(source)):
        proves &= {"warm"}
    own_cache = f"the memory behind {source}" if is_backed else ""
    return _Mounted("read_bytes" if proves else "none", proves, in_pages=True, own_cache=own_cache)


def _of_lustre(mount: Mapping[str, str]) -> Witness | None:
    name = mount["source"].partition(":/")[2].partition("/")[0]
    # A file's first bytes may lie on the metadata server, and no storage target counts those.
    proves = _ALL & {"cold"} if re.search(r"lmm_pattern:\s+mdt", mount.get("stripe", "")) else _ALL
    for file, read in (("stats", counters.lustre_stats), ("rpc_stats", counters.lustre_rpc_stats)):
        if read(name):
            in_pages = file == "rpc_stats"
            return _Lustre(f"osc {file}", proves, counts_host=True, in_pages=in_pages, read_host=partial(read, name))
    return None


def _of_inflow(ways: tuple[str, ...], proves: frozenset[str] | set[str]) -> Witness | None:
    sources = [{"ports": counters.ports, "disks": counters.disks}[way] for way in ways]
    if not all(source() for source in sources):
        return None
    return _Inflow(
        " and ".join(("read_bytes", *ways) if "cold" in proves else ways),
        frozenset(proves),
        counts_host="warm" in proves,
        in_pages="cold" in proves,
        read_host=lambda: {key: count for source in sources for key, count in source().items()},
        ways=ways,
    )
