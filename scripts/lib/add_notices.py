"""`add_notices.py PLAIN REPAIRED FOLDER` copies the repaired wheel there, with the licences of what it bundles."""

import importlib.metadata
import json
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import nanobind
from auditwheel.wheeltools import InWheel

_NOTICE = """This wheel holds the libraries that have a file in this folder, under the licences in those files.
This software is based in part on the work of the Independent JPEG Group.
"""


def output(*command: str | Path) -> list[str]:
    return subprocess.run(command, capture_output=True, text=True).stdout.splitlines()


def linked_libraries(plain: Path) -> dict[str, Path]:
    """By the name before the first dot, such as libjpeg."""
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(plain) as wheel:
        lines = output("ldd", wheel.extract("dlio_imagepipe/libdlio_engine.so", folder))
    return {found[1]: Path(found[2]).resolve() for line in lines if (found := re.search(r"(\w+)\S* => (/.*) \(", line))}


def licence_files(library: Path) -> list[Path]:
    """From the conda, Debian or RPM package that the library came in."""
    for record in library.parents[1].glob("conda-meta/*.json"):
        package = json.loads(record.read_bytes())
        if f"lib/{library.name}" in package["files"]:
            return list(Path(package["extracted_package_dir"], "info", "licenses").rglob("*"))
    if shutil.which("dpkg-query") and (owners := output("dpkg-query", "--search", f"*/{library.name}")):
        return [Path("/usr/share/doc", owners[0].partition(":")[0], "copyright")]
    return list(map(Path, output("rpm", "--query", "--licensefiles", "--file", library))) if shutil.which("rpm") else []


def licence_of(library: Path) -> bytes:
    text = b"\n".join(path.read_bytes() for path in licence_files(library) if path.is_file())
    if not text:
        sys.exit(f"wheel: {library} has no licence file, so it cannot be bundled. Take it from apt, dnf or conda.")
    return text


def compiled_in() -> dict[str, bytes]:
    (licence,) = (file for file in importlib.metadata.files("nanobind") if file.name == "LICENSE")
    header = Path(nanobind.__file__).parent / "ext" / "robin_map" / "include" / "tsl" / "robin_map.h"
    return {"nanobind": licence.read_binary(), "robin_map": header.read_bytes().partition(b"#ifndef")[0]}


def add_notices(plain: Path, repaired: Path, target: Path) -> None:
    libraries = linked_libraries(plain)
    with InWheel(repaired, target) as unpacked:
        bundled = [re.split("[-.]", path.name)[0] for path in unpacked.glob("*.libs/*")]
        notices = {name: licence_of(libraries[name]) for name in bundled} | compiled_in()
        folder = next(unpacked.glob("*.dist-info")) / "licenses" / "bundled"
        folder.mkdir(parents=True)
        for name, text in {**notices, "NOTICE": _NOTICE.encode()}.items():
            (folder / f"{name}.txt").write_bytes(text)


if __name__ == "__main__":
    plain, repaired, folder = map(Path, sys.argv[1:])
    add_notices(plain, repaired, folder / repaired.name)
    print(folder / repaired.name)
