"""The config groups. Hydra imports this module before it reads them, so it registers their schema and resolvers."""

from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from dlio_imagepipe.config.keys import structured
from dlio_imagepipe.config.schema import Config


# Nested `oc.select` would do the same, but parsing it takes a tenth of the start-up time.
def _figure(root: DictConfig, accelerator: str | None, column: str, default: Any) -> Any:
    return OmegaConf.select(root, f"workload.accelerators.{accelerator}.{column}", default=default)


def _batch(column: str, *, _root_: DictConfig) -> Any:
    return _figure(_root_, _root_.accelerator, column, _figure(_root_, _root_.workload.accelerator, column, 1))


def _seconds(column: str, *, _root_: DictConfig) -> Any:
    return _figure(_root_, _root_.accelerator, column, 0.0)


ConfigStore.instance().store(name="schema", node=structured(Config()), provider="dlio_imagepipe")
OmegaConf.register_new_resolver("dlio_imagepipe.batch", _batch, replace=True)
OmegaConf.register_new_resolver("dlio_imagepipe.seconds", _seconds, replace=True)
