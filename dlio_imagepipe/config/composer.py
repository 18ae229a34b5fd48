"""Hydra, set up to compose from the user's folders and ours, and to tell which file set what."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from ..core.errors import ConfigError, suggestion
from .keys import Values
from .layer import Layer, as_node, canonical, flatten, make_layer
from .user_files import GROUPS, OWN, PRESET, UserFile, UserFiles, without_suffix


@dataclass(frozen=True)
class Composition:
    node: DictConfig  # with Hydra's own settings, and without the typed values
    hydra: Any  # those settings as plain values, unresolved
    layers: tuple[Layer, ...]  # of the files, each overriding those before it


class Composer(ConfigLoaderImpl):
    def __init__(self, folders: Sequence[Path] = (), own_root: str | None = None) -> None:
        version.setbase("1.3")
        Plugins.instance().register(UserFiles)
        search_path = create_config_search_path("pkg://dlio_imagepipe.conf")
        if folders:
            place = json.dumps([[str(folder.absolute()) for folder in folders], own_root])
            search_path.prepend("command-line", f"user://{place}")
        super().__init__(search_path)
        self._made_from = (folders, own_root)
        self.root = own_root or "config"
        self.hydra = Hydra("dlio_imagepipe", self)
        self._layers: list[Layer] = []
        self._compositions: dict[tuple[str, ...], Composition] = {}
        self._options: dict[str, list[str]] = {}
        self._members: dict[str, Any] = {}
        self.typed: Values = {}  # merged over the files when Hydra shows a config

    def __reduce__(self) -> tuple[Any, ...]:
        """Another rank or a submitted job sets Hydra up afresh."""
        return Composer, self._made_from

    def compose(self, overrides: Sequence[str]) -> Composition:
        """`overrides` choose from groups or set Hydra's own keys. The points of a sweep mostly share them."""
        if (key := tuple(overrides)) not in self._compositions:
            self._layers = []
            with clear_errors():
                node = super().load_configuration(self.root, list(overrides), RunMode.RUN)
            self._compositions[key] = Composition(
                node, OmegaConf.to_container(node.hydra, enum_to_str=True), tuple(self._layers)
            )
        return self._compositions[key]

    def options(self, group: str) -> list[str]:
        if group not in self._options:
            self._options[group] = self.repository.get_group_options(group)
        return self._options[group]

    def member(self, group: str, name: str) -> dict[str, Any]:
        """What one file of a group holds."""
        if (path := f"{group}/{name}") not in self._members:
            with clear_errors():
                loaded = self.repository.load_config(path)
            self._members[path] = OmegaConf.to_container(loaded.config) if loaded else {}
        return self._members[path]

    def load_configuration(self, *arguments: Any, **options: Any) -> DictConfig:
        return with_values(super().load_configuration(*arguments, **options), self.typed)

    def get_group_options(self, group_name: str, *arguments: Any, **options: Any) -> list[str]:
        """Help and completion offer no family, which is only a part of a workload."""
        return [name for name in super().get_group_options(group_name, *arguments, **options) if name != "family"]

    def _load_single_config(self, default: Any, repo: Any) -> Any:
        """Results list what was changed from the workload, which the merged config cannot tell."""
        loaded, path = super()._load_single_config(default, repo), default.config_path
        group, _, name = path.rpartition("/")
        is_workload = path.startswith(("workload/", PRESET, OWN))
        if group in GROUPS[1:]:
            layer = Layer({} if group == "storage" else {canonical(group): without_suffix(name)}, origin="choice")
        elif isinstance(loaded, UserFile):
            layer = replace(loaded.layer, origin="workload" if is_workload else "file", path=loaded.path)
        elif path.startswith("hydra/") or path in ("schema", "base"):
            return loaded
        else:
            layer = replace(make_layer(settings_of(loaded.config), {}), origin="preset" if is_workload else "file")
        if layer.origin == "preset" and self._layers and self._layers[-1].origin == "preset":
            layer = replace(layer, values=self._layers.pop().values | layer.values)  # a preset and its families
        self._layers += [layer] if layer.values else []
        return loaded


def settings_of(node: Any) -> list[tuple[str, Any]]:
    """The dotted keys of a config or a part of one, with references as they are written."""
    tree: Any = OmegaConf.to_container(node) if OmegaConf.is_config(node) else node
    return [setting for key, value in tree.items() if key != "hydra" for setting in flatten(key, value)]


def with_values(node: DictConfig, values: Values) -> DictConfig:
    with clear_errors(), open_dict(node):
        merged: Any = OmegaConf.merge(node, as_node(values))
    return merged


@contextmanager
def clear_errors() -> Iterator[None]:
    """Hydra's and OmegaConf's errors as one line each."""
    try:
        yield
    except ConfigError:
        raise
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        advice = suggestion(name, error.options) if error.options else "Its folder needs --config-dir."
        plugin = " A plug-in must be installed first." if group in ("hydra/sweeper", "hydra/launcher") else ""
        raise ConfigError(f"There is no config {error.missing_cfg_file}. {advice}{plugin}") from None
    except RecursionError:
        raise ConfigError("A defaults list or a reference leads back to itself.") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        text = f"{error} {error.__cause__ or ''}".partition("reference_type=")[0].partition("object_type=")[0]
        raise ConfigError(" ".join(text.split())[:500]) from None
