"""A forked child inherits its parent's memory but none of its threads, so a runtime that was started there is dead."""

from pathlib import Path

FORK_ADVICE = 'Start this process with multiprocessing\'s "spawn" method, or fork before the first use'
_FORKED_WITHOUT_EXEC = 0x40  # the kernel's PF_FORKNOEXEC


def is_forked() -> bool:
    """The kernel is asked, because the fork may have come before this package was imported."""
    flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)
