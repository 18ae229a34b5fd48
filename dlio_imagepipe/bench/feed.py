"""How batches get from a loader's stream to where the accelerator computes."""

from typing import Protocol

from ..config.schema import Config
from ..errors import ConfigError
from ..loaders.base import Stream

_GPU_KEYS = ("copy_seconds", "copy_bytes_per_second", "page_locked", "copy_hidden_percent", "utilisation_percent")


class Feed(Protocol):
    name: str

    def wrap(self, stream: Stream) -> Stream:
        """The same batches, on the device. Closing it closes `stream`."""

    def take_exposed_seconds(self) -> float:
        """The part of the waits for batches since the last call that went to copies."""

    def figures(self) -> tuple[dict[str, float | bool | None], str]:
        """The summary's `gpu` section, and the reason for any None in it. All ranks call it together."""

    def close(self) -> None: ...


class HostFeed:
    """Batches stay in the host's memory."""

    name = "host"

    def wrap(self, stream: Stream) -> Stream:
        return stream

    def take_exposed_seconds(self) -> float:
        return 0.0

    def figures(self) -> tuple[dict[str, float | bool | None], str]:
        return dict.fromkeys(_GPU_KEYS), "feed=host: no batch was copied to a GPU"

    def close(self) -> None:
        """It holds nothing."""


def make_feed(config: Config) -> Feed:
    if config.feed == "cuda":
        raise ConfigError("feed=cuda is not available in this version. Use feed=host.")
    return HostFeed()
