"""The file system under a path."""

import os
import re
from contextlib import suppress
from pathlib import Path


def unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def mount_of(path: str, mountinfo: str) -> dict[str, str]:
    """`path` holds no links. Where several mounts share a mount point, the last hides the others."""
    found = {"type": "unknown", "mount_point": "", "source": "", "options": ""}
    for line in filter(None, mountinfo.split("\n")):
        mount, _, filesystem = line.partition(" - ")
        point, options = mount.split(" ")[4:6]
        point = unescape(point)
        if Path(path).is_relative_to(point) and len(point) >= len(found["mount_point"]):
            kind, source, more_options = filesystem.split(" ", 2)
            options = ",".join(dict.fromkeys(f"{options},{more_options}".split(",")))
            found = {"type": kind, "mount_point": point, "source": unescape(source), "options": options}
    return found


def mount_under(path: str) -> dict[str, str]:
    return mount_of(os.path.realpath(path), os.fsdecode(Path("/proc/self/mountinfo").read_bytes()))


def describe_file_system(file: str) -> dict[str, str]:
    """Ask about a file, not its folder: it may be a link to another file system."""
    facts = mount_under(file)
    if facts["type"] == "lustre" and (stripe := lustre_stripe(os.path.realpath(file))):
        facts["stripe"] = stripe
    return facts


def lustre_stripe(file: str) -> str | None:
    import shutil  # late, since every user of the library imports this module
    import subprocess

    if lfs := shutil.which("lfs"):
        with suppress(subprocess.SubprocessError):
            answer = subprocess.run([lfs, "getstripe", file], capture_output=True, timeout=10, check=True).stdout
            return os.fsdecode(answer[:4096]).strip()
    return None
