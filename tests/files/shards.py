"""Tar shards, written by tarfile."""

import io
import tarfile

import numpy as np

from .images import encoded_image

PNG = [encoded_image("PNG", size=(6, 8), seed=seed)[0] for seed in range(4)]
JPEG = encoded_image()[0]


def pack(path, members, format=tarfile.GNU_FORMAT):
    """`members` are (name, bytes), or (name, type, link's target)."""
    with tarfile.open(path, "w", format=format) as archive:
        for name, *rest in members.items() if isinstance(members, dict) else members:
            info, data = tarfile.TarInfo(name), rest[0] if len(rest) == 1 else b""
            info.size, info.mtime = len(data), 0.5  # a fraction takes a PAX header
            if len(rest) == 2:
                info.type, info.linkname = rest
            archive.addfile(info, io.BytesIO(data))
    return path


def labelled(count, image=None):
    fields = ({"cls": b"%d" % number, "png": image or PNG[number % 4]} for number in range(count))
    return {f"{number}.{field}": data for number, each in enumerate(fields) for field, data in each.items()}


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()
