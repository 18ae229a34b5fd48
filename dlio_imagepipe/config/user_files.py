"""A Hydra config source for a user's folders. It reads files within limits, and translates DLIO's keys into ours."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from ..core.errors import ConfigError
from .layer import Layer, as_node, flatten, make_layer, marked
from .values import choose, natural
from .yaml_file import read_yaml

PACKAGED = Path(__file__).resolve().parents[1] / "conf"
GROUPS = ("workload", "format", "loader", "accelerator", "size", "storage")
MAX_WORKLOAD_FILES = 16

# A user's workload may hide the preset that it builds on, so each kind of file has a name of its own for Hydra.
PRESET, OWN = "preset/", "own/"
_NOT_REPLAYED = ("changes", "warnings", "output", "resume")


@dataclass
class UserFile(ConfigResult):
    layer: Layer = field(default_factory=Layer)


class UserFiles(ConfigSource):
    """Its path is JSON: the folders, and the name of the top-level file if that is the user's."""

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, path)
        folders, self._root = json.loads(self.path)
        self._folders = [Path(folder) for folder in folders]
        self._presets = FileConfigSource("main", str(PACKAGED / "workload"))

    @staticmethod
    def scheme() -> str:
        return "user"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return config_path == "workload" or any((folder / config_path).is_dir() for folder in self._folders)

    def is_config(self, config_path: str) -> bool:
        if config_path.startswith(PRESET):
            return self._presets.is_config(config_path.removeprefix(PRESET))
        # A results folder has a config.yaml too, which must not replace ours.
        hides_ours = config_path in ("config", "base", "schema") and config_path != self._root
        return not hides_ours and self._find(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        return [] if results_filter == ObjectType.GROUP else sorted(self._files(config_path))

    def load_config(self, config_path: str) -> ConfigResult:
        if config_path.startswith(PRESET):
            return self._presets.load_config(config_path.removeprefix(PRESET))
        path, group = self._find(config_path), config_path.rpartition("/")[0]
        assert path
        if group == "workload":
            parts = [*self._parts(path.stem, [])]
            if not parts[0].startswith("/" + PRESET):
                parts.insert(0, f"/{PRESET}family/dlio@workload")
            return self._result(path, {"defaults": parts}, "_global_")
        tree = read_yaml(path)
        package = self._get_header_dict(path.read_text("utf-8-sig", "replace"))["package"]
        if group in ("format", "loader"):
            if not isinstance(tree.get("_target_"), str):
                raise ConfigError(f"{path} names no class. Add a line such as `_target_: my_file.MyClass`.")
            return self._result(path, natural(tree) | {"_folder_": str(path.parent.absolute())}, None)
        if group.startswith("hydra"):
            return self._result(path, natural(tree), package)
        defaults = json.loads(json.dumps(tree.pop("defaults", None) or []))
        if group + "/" == OWN:
            defaults, package = [], "_global_" if isinstance(tree.get("workload"), dict) else "workload"
        if config_path == self._root:
            defaults = _with_our_groups(defaults)
        elif defaults and "_self_" not in defaults:
            defaults = _with_self(defaults)
        hydra = natural(tree.pop("hydra", None) or {})
        with naming(path):
            layer = _layer(tree, package or group.replace("/", ".") or "_global_", replayed=group + "/" == OWN)
            content = OmegaConf.merge(as_node(layer.values), {"defaults": defaults, "hydra": hydra})
        return UserFile(self.provider, str(path), content, {"package": "_global_"}, layer=layer)

    def _result(self, path: Path, content: dict[str, Any], package: str | None) -> ConfigResult:
        return UserFile(self.provider, str(path), OmegaConf.create(content), {"package": package})

    def _files(self, group: str) -> dict[str, Path]:
        folders = [folder / group for folder in self._folders] + (self._folders if group == "workload" else [])
        paths = [path for folder in folders for pattern in ("*.yaml", "*.yml") for path in folder.glob(pattern)]
        return {path.stem: path for path in reversed(paths) if path.is_file() and not path.name.startswith(".")}

    def _find(self, config_path: str) -> Path | None:
        group, _, name = config_path.rpartition("/")
        if group + "/" == OWN:
            return self._files("workload").get(unquote(name))  # quoted, since Hydra reads an @ as a package
        return self._files(group).get(without_suffix(name))

    def _parts(self, name: str, seen: Any) -> Iterator[str]:
        """A workload's defaults list, with those of the user's files that it names written out."""
        path = self._files("workload").get(name)
        if (path is None or path in seen) and self._presets.is_config(name):
            yield f"/{PRESET}{name}@workload"
            return
        if path is None or path in seen or len(seen) == MAX_WORKLOAD_FILES:
            raise ConfigError(f"The defaults of {seen[0]} name {name} twice, or more than {MAX_WORKLOAD_FILES} files.")
        seen.append(path)
        if not (tree := read_yaml(path)):
            raise ConfigError(f"{path} is empty. A workload file needs settings, such as `dataset:` and `reader:`.")
        names = tree.get("defaults") or []
        if not isinstance(names, list) or not all(isinstance(each, str) for each in names):
            raise ConfigError(f"{path}: defaults must be a list of workloads, such as [resnet50, _self_].")
        known = [*self._files("workload"), *self._presets.list("", ObjectType.CONFIG)]
        for each in names if "_self_" in names else [*names, "_self_"]:
            yield from [f"/{OWN}{quote(name)}"] if each == "_self_" else self._parts(workload_name(each, known), seen)


@contextmanager
def naming(path: object) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}" if path else str(error)) from None


def without_suffix(name: str) -> str:
    return name.removesuffix(".yaml").removesuffix(".yml")


def workload_name(typed: Any, known: list[str]) -> str:
    try:
        return choose(without_suffix(str(typed)), known)
    except ConfigError as advice:
        raise ConfigError(f"There is no workload {typed}. {advice} Your own file needs --config-dir FOLDER.") from None


def _layer(tree: dict[str, Any], package: str, *, replayed: bool) -> Layer:
    """In the record of a run a `${` is part of a name, and what belongs to that one run is left out."""
    is_record = "changes" in tree
    if package == "_global_":
        kept = {key: value for key, value in tree.items() if not ((replayed or is_record) and key in _NOT_REPLAYED)}
        settings = [setting for key, value in kept.items() for setting in flatten(str(key), value)]
    else:
        settings = list(flatten(package, tree))
    if not is_record:
        return make_layer([(key, marked(value)) for key, value in settings], {})
    changes = tree["changes"] or {}
    if not isinstance(changes, dict) or not all(isinstance(pair, list) and pair for pair in changes.values()):
        raise ConfigError("changes must give each key with [the workload's value, the run's], as a run saved it.")
    originals = make_layer([(str(key), pair[0]) for key, pair in changes.items()], {}).values
    return replace(make_layer(settings, {}), originals=dict.fromkeys(changes) | originals)


def _with_self(defaults: list[Any]) -> list[Any]:
    return sorted([*defaults, "_self_"], key=lambda entry: str(entry).startswith("{'override "))


def _with_our_groups(defaults: list[Any]) -> list[Any]:
    """A top-level file names only the groups that it cares about, as DLIO's does. Ours follow its workload."""
    defaults = defaults if "_self_" in defaults else _with_self(defaults)
    if "config" in defaults:
        return defaults
    named = [next(iter(entry), None) if isinstance(entry, dict) else entry for entry in defaults]
    place = named.index("workload") + 1 if "workload" in named else 0
    return ["base", *defaults[:place], *({group: None} for group in GROUPS if group not in named), *defaults[place:]]
