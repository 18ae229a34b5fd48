"""The GPU that a `device` argument names."""

import os
import re
from typing import TYPE_CHECKING

from ..core.errors import ConfigError
from ..core.forks import FORK_ADVICE, is_forked

if TYPE_CHECKING:
    from .device_memory import Gpu

_CUDA_AFTER_FORK = f"CUDA does not work in a process that was forked after its parent used it. {FORK_ADVICE} of CUDA"
_cuda_owner: int | None = None  # the process that first opened a GPU


def gpu_named(device: str | None) -> "Gpu | None":
    global _cuda_owner
    if device is None or str(device) == "cpu":  # `str`, for a torch.device
        return None
    if not (named := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", str(device))):
        raise ConfigError(f"device is {device!r}, but must be None, 'cpu', 'cuda' or one GPU, such as 'cuda:1'.")
    from .device_memory import open_gpu
    from .driver import NoGpuError

    if _cuda_owner not in (None, os.getpid()):
        raise ConfigError(f"device={str(device)!r} cannot be used here. {_CUDA_AFTER_FORK}.")
    try:
        gpu = open_gpu(int(named[1]) if named[1] else None)
    except NoGpuError as reason:
        if "CUDA_ERROR_NOT_INITIALIZED" in str(reason) and is_forked():
            raise ConfigError(f"device={str(device)!r} cannot be used here: {reason}. {_CUDA_AFTER_FORK}.") from None
        raise ConfigError(f"device={str(device)!r} needs a GPU, but {reason}. Leave device out for NumPy.") from None
    _cuda_owner = os.getpid()
    return gpu
