"""The resolvers by which conf/base.yaml reads the workload's table of accelerators."""

from typing import Any

from omegaconf import DictConfig, OmegaConf


# Nested `oc.select` would do the same, but parsing it takes a tenth of the start-up time.
def _figure(root: DictConfig, accelerator: str | None, column: str, default: Any) -> Any:
    return OmegaConf.select(root, f"workload.accelerators.{accelerator}.{column}", default=default)


def _batch(column: str, *, _root_: DictConfig) -> Any:
    return _figure(_root_, _root_.accelerator, column, _figure(_root_, _root_.workload.accelerator, column, 1))


def _seconds(column: str, *, _root_: DictConfig) -> Any:
    return _figure(_root_, _root_.accelerator, column, 0.0)


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("dlio_imagepipe.batch", _batch, replace=True)
    OmegaConf.register_new_resolver("dlio_imagepipe.seconds", _seconds, replace=True)
