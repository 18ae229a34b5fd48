"""The ways to put one rank's shards on storage and to read them back."""

from importlib.util import find_spec

from ...config.schema import Checkpoint
from ...core.errors import ConfigError
from ...storage.base import Storage
from .base import Writer
from .raw import RawWriter


def writer_for(settings: Checkpoint, storage: Storage) -> Writer:
    if settings.writer == "raw":
        return RawWriter(settings, storage)
    if not find_spec("torch"):
        raise ConfigError(f"workload.checkpoint.writer={settings.writer} needs PyTorch: pip install torch.")
    if settings.writer == "torch_save":
        from .torch_save import TorchSaveWriter

        return TorchSaveWriter(settings, storage)
    from .torch_distributed import DistributedWriter

    return DistributedWriter(settings, storage)
