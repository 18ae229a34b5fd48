"""A reader for files of headerless frames, as many cameras and detectors write them.

python -m dlio_imagepipe --config-dir examples/plugins workload=detector format=raw_frames data=FOLDER
"""

import math
import os
from contextlib import contextmanager

import numpy as np

from dlio_imagepipe.plugins import DataError, Description, OpaqueLayout, Reader, Samples, SampleSpec


class RawFramesReader(Reader):
    name = "raw_frames"
    suffixes = (".raw",)

    def __init__(self, options, shape, dtype):
        """`shape` and `dtype` come from raw_frames.yaml."""
        self.stored_dtype = np.dtype(dtype)
        self.frame_bytes = math.prod(shape) * self.stored_dtype.itemsize
        super().__init__(options, SampleSpec(self.stored_dtype.newbyteorder("="), tuple(shape)))

    def describe(self, path):
        count, rest = divmod(os.path.getsize(path), self.frame_bytes)
        if rest:
            raise DataError(f"{path} ends inside a frame of {self.frame_bytes:,} bytes. Check shape and dtype.")
        return Description(OpaqueLayout(count, self.frame_bytes), self.spec)

    @contextmanager
    def open(self, path, opener, layout):
        def read(first, count):
            frames = np.empty((count, *self.spec.shape), self.stored_dtype)
            file.seek(first * self.frame_bytes)
            if file.readinto(frames) != frames.nbytes:
                raise DataError(f"{path} ends before frame {first + count}. Replace or remove the file.")
            return Samples(frames)

        with opener(path) as file:  # unlike the built-in open, it counts and times the reads
            yield read
