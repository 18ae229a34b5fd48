"""Each witness on samples of its counters. A real NFS client printed mountstats.txt, here cut short."""

import math
import mmap
from pathlib import Path

import pytest

from dlio_imagepipe.core.communicator import Communicator
from dlio_imagepipe.results.cache_state import Watch, cache_state
from dlio_imagepipe.storage import counters
from dlio_imagepipe.storage.witnesses import witness_of

READ = 1000 * 27 * mmap.PAGESIZE  # a thousand files of 27 pages
OST = "proc/fs/lustre/osc/fs-OST{:04x}-osc-ffff9000/rpc_stats"
PORT = "sys/class/infiniband/mlx5_0/ports/1"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Writes files of /proc and /sys. None removes one."""
    monkeypatch.setattr(counters, "ROOT", tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).unlink() if text is None else (tmp_path / name).write_text(str(text))

    write({"proc/sys/net/core/netdev_max_backlog": 1000, **inflow()})
    return write


def inflow(ethernet=0, disks=0):
    return {
        "proc/net/dev": "Inter-|   Receive  |  Transmit\n face |bytes    packets|bytes    packets\n"
        f"    lo: 5 1 5 1\n  eth0:{10**12 + int(ethernet)} 7 99 3\n",
        "proc/vmstat": f"nr_dirty 3\npgpgin {500 + int(disks) // 1024}\npgpgout 9\n",
    }


def rpc_stats(reads):
    rows = "".join(f"{2**n}:\t\t{3 + reads.get(2**n, 0):10}   0   0   | {77:10}   0   0\n" for n in range(11))
    heading = "\n\t\t\tread\t\t\twrite\n{:22}rpcs   % cum % |       rpcs   % cum %\n".format
    other = f"1:\t\t{sum(reads.values()):10} 100 100   |          0   0   0\n"
    return f"read RPCs in flight:  0\n{heading('pages per rpc')}{rows}{heading('rpcs in flight')}{other}"


def witness(kind, options="rw", source="mgs@o2ib:mgs2@o2ib:/fs/project", **more):
    return witness_of({"type": kind, "mount_point": "/mnt", "source": source, "options": options, **more})


def state(host, witness, after, charged=0.0, read=READ):
    watch = Watch(witness, Communicator())
    host(after)
    return cache_state(read, watch.fetched(read, charged))


@pytest.mark.parametrize(
    ("kind", "options", "source", "states"),
    [
        ("ext4", "rw", "/dev/nvme0n1p2", "warm mixed cold"),
        ("btrfs", "rw,ssd", "/dev/sda", "warm mixed cold"),
        ("btrfs", "rw,compress=zstd:3", "/dev/sda", "unknown unknown cold"),
        ("xfs", "rw,dax=always", "/dev/pmem0", "unknown unknown unknown"),
        ("ext4", "rw", "/dev/loop3", "warm unknown unknown"),
        ("ext4", "rw", "/dev/zd16", "warm unknown unknown"),
        ("squashfs", "ro", "/dev/loop0", "unknown unknown unknown"),
        ("overlay", "rw", "overlay", "unknown unknown unknown"),  # no disk confirms it, as with layers on ZFS
        ("zfs", "rw", "tank", "warm warm warm"),  # hits in the ARC
        ("9p", "rw", "host", "unknown unknown unknown"),
        ("tmpfs", "rw", "tmpfs", "warm warm warm"),
    ],
)
def test_read_bytes_is_trusted_only_where_it_is_right(host, kind, options, source, states):
    found = [state(host, witness(kind, options, source), {}, charged) for charged in (0, READ / 2, READ)]
    assert found == states.split()


def test_a_kernel_without_read_bytes_proves_nothing(host):
    assert state(host, witness("ext4"), {}, math.nan) == "unknown"
    assert state(host, witness("beegfs"), inflow(ethernet=READ), math.nan) == "unknown"


@pytest.mark.parametrize(
    ("reads", "charged", "expected"),
    [
        ({}, 0, "warm"),
        ({}, READ, "warm"),  # the persistent client cache served them
        ({32: 250}, 0, "mixed"),
        ({32: 500}, 0, "unknown"),  # 63% to 119%
        ({32: 500}, READ, "cold"),
        ({1: 13500}, 0, "cold"),
        ({1: -3}, 0, "unknown"),  # someone cleared the counters
    ],
)
def test_lustre_s_histogram_bounds_the_bytes(host, reads, charged, expected):
    other = OST.format(0).replace("fs-", "home-")
    host({OST.format(0): rpc_stats({}), OST.format(10): rpc_stats({}), other: rpc_stats({})})
    after = {OST.format(0): rpc_stats(reads), OST.format(10): rpc_stats(reads), other: rpc_stats({1024: 999})}
    assert witness("lustre").name == "osc rpc_stats"
    assert state(host, witness("lustre"), after, charged) == expected


def test_lustre_s_sums_are_exact_where_they_can_be_read(host):
    path, start = "sys/kernel/debug/lustre/osc/fs-OST0000-osc-ffff9000/stats", "snapshot_time 1.5 secs.nsecs\n"
    host({OST.format(0): rpc_stats({}), path: start})
    watch = Watch(witness("lustre"), Communicator())
    host({path: f"{start}read_bytes     9 samples [bytes] 10 4096 12345 999999\nwrite_bytes 1 samples [bytes] 7 7 7\n"})
    assert watch.fetched(READ, 0) == (12345, 12345)


def test_lustre_with_data_on_the_metadata_server_is_not_called_warm(host):
    host({OST.format(0): rpc_stats({})})
    assert state(host, witness("lustre", stripe="lmm_pattern:       mdt"), {}) == "unknown"


def test_lustre_without_counters_of_its_own_needs_the_ports_to_agree(host):
    assert state(host, witness("lustre"), inflow(ethernet=READ), READ) == "cold"
    assert state(host, witness("lustre"), inflow(ethernet=2 * READ), 0) == "unknown"
    assert state(host, witness("lustre"), {}, 0) == "warm"


@pytest.mark.parametrize("kind", ["gpfs", "fuse.daos"])
@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (inflow(ethernet=READ / 100), "warm"),
        (inflow(ethernet=READ / 2), "unknown"),
        (inflow(ethernet=READ), "unknown"),
        (inflow(disks=READ), "unknown"),
        ({f"{PORT}/counters/port_rcv_data": 8 + READ // 40}, "unknown"),  # a tenth, in words of four bytes
        ({f"{PORT}/counters/port_rcv_data": 2**32 - 1}, "unknown"),
        ({f"{PORT}/counters/port_rcv_data": 0}, "unknown"),
    ],
)
def test_a_bound_proves_warm_and_never_cold(host, kind, after, expected):
    host({f"{PORT}/counters/port_rcv_data": "8\n"})
    assert state(host, witness(kind), after, READ) == expected


@pytest.mark.parametrize(
    "blind",
    [
        {"proc/sys/net/core/netdev_max_backlog": None},
        {"sys/class/cxi/cxi0/uevent": ""},
        {"sys/class/infiniband/efa_0/ports/1/hw_counters/rx_bytes": 0},
    ],
    ids=["container", "slingshot", "efa"],
)
def test_ports_that_miss_traffic_are_no_witness(host, blind):
    host(blind)
    assert (witness("gpfs").name, state(host, witness("gpfs"), {})) == ("none", "unknown")


def test_weka_is_bounded_only_where_the_kernel_sees_its_traffic(host):
    assert (witness("wekafs").name, witness("wekafs", "rw,net=udp").name) == ("none", "ports")
    host({f"{PORT}/counters/port_rcv_data": 0, f"{PORT}/link_layer": "InfiniBand\n"})
    assert witness("wekafs").name == "ports"


@pytest.mark.parametrize(
    ("read", "bounds"),
    [(3_008_192, (1_008_192, 1_008_192)), (3_000_000, (1_000_000, 1_008_192)), (4_008_192, (1_008_192, 2_008_192))],
    ids=["alone", "another program read too", "some files lie elsewhere"],
)
def test_nfs_counts_what_its_own_mount_fetched(host, read, bounds):
    """The second mount had read a file of a megabyte three times, and 8,192 bytes of it with O_DIRECT."""
    printed = Path(__file__).with_name("mountstats.txt").read_text()
    host({"proc/self/mountstats": printed.replace("3000000 0 8192 0 1008192", "0 0 0 0 0")})
    watch = Watch(witness("nfs4", mount_point="/var/tmp/my nfs"), Communicator())
    host({"proc/self/mountstats": printed})
    assert watch.fetched(read, 0) == bounds
