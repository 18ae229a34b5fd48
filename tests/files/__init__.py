"""Awkward files of every format, made without our writers, with the values that they must give.

Each builder takes an empty folder and returns an `Expected`. `BUILDERS` has them all by name.
"""

from .arrays import ARRAYS, npy_file, npz_file
from .hdf5 import HDF5, hdf5_eiger_master, hdf5_file, hdf5_virtual_master
from .images import IMAGES, encoded_image, jpeg_file, png_bytes, png_chunk, png_file
from .tfrecords import TFRECORDS, example, frame, masked_crc32c, tfrecord_of_dlio, tfrecord_of_images, write_records
from .values import Expected, numbers, samples_of

__all__ = [
    "ARRAYS",
    "BUILDERS",
    "HDF5",
    "IMAGES",
    "TFRECORDS",
    "Expected",
    "encoded_image",
    "example",
    "frame",
    "hdf5_eiger_master",
    "hdf5_file",
    "hdf5_virtual_master",
    "jpeg_file",
    "masked_crc32c",
    "npy_file",
    "npz_file",
    "numbers",
    "png_bytes",
    "png_chunk",
    "png_file",
    "samples_of",
    "tfrecord_of_dlio",
    "tfrecord_of_images",
    "write_records",
]

BUILDERS = IMAGES | ARRAYS | HDF5 | TFRECORDS
