"""format=hdf5 and format=hdf5_images."""

from .reader import Hdf5ImagesReader, Hdf5Reader

__all__ = ["Hdf5ImagesReader", "Hdf5Reader"]
