"""The workloads, formats and loaders to choose from: the user's folders first, then the package's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from ..errors import ConfigError
from .layer import flatten
from .values import choose, natural, shown
from .yaml_file import read_yaml

PACKAGED = Path(__file__).resolve().parents[1] / "conf"
MAX_WORKLOAD_FILES = 16

_DLIO_DEFAULTS = "family/dlio"
_NOT_REPLAYED = ("workload", "changes", "warnings", "output", "resume")


@dataclass(frozen=True)
class Source:
    """A workload file's settings, not yet checked."""

    path: Path | None  # None: a preset of ours
    settings: tuple[tuple[str, Any], ...]
    is_record: bool = False  # of a run, so a `${` in it is part of a name


class Groups:
    def __init__(self, folders: Sequence[Path]) -> None:
        for folder in folders:
            if not folder.is_dir():
                raise ConfigError(f"--config-dir {folder} is not a folder. Give the folder that holds the YAML files.")
        self._own = {group: _yaml_files(each / group for each in folders) for group in ("workload", "format", "loader")}
        self._own["workload"] = _yaml_files(folders) | self._own["workload"]
        self._packaged = {group: _yaml_files([PACKAGED / group]) for group in self._own}
        self._workloads: dict[str, list[Source]] = {}
        self._members: dict[tuple[str, str], dict[str, Any]] = {}

    def files(self, group: str) -> dict[str, Path]:
        return self._packaged[group] | self._own[group]

    def member(self, group: str, name: str) -> dict[str, Any]:
        """The file of a format or loader. A plug-in's also says where it lies, under `_folder_`."""
        if (group, name) not in self._members:
            path = self.files(group)[name]
            content = natural(read_yaml(path))
            if isinstance(content.get("_target_"), str):
                content["_folder_"] = str(path.parent.absolute())
            elif name in self._own[group]:
                raise ConfigError(f"{path} names no class. Add a line such as `_target_: my_file.MyClass`.")
            self._members[group, name] = content
        return self._members[group, name]

    def workload_name(self, typed: Any) -> str:
        try:
            return choose(str(typed).removesuffix(".yaml").removesuffix(".yml"), self.files("workload"))
        except ConfigError as advice:
            raise ConfigError(
                f"There is no workload {shown(typed)}. {advice} A file of your own needs --config-dir FOLDER."
            ) from None

    def workload(self, name: str) -> list[Source]:
        """Its sources, each overriding those before it. The first is always a preset."""
        if name not in self._workloads:
            sources = self._sources(name, [])
            self._workloads[name] = sources if sources[0].path is None else [_preset(_DLIO_DEFAULTS), *sources]
        return self._workloads[name]

    def _sources(self, name: str, seen: list[Path]) -> list[Source]:
        path = self._own["workload"].get(name)
        if (path is None or path in seen) and name in self._packaged["workload"]:
            return [_preset(name)]
        if path is None or path in seen or len(seen) == MAX_WORKLOAD_FILES:
            raise ConfigError(f"The defaults of {seen[0]} name {name} twice, or more than {MAX_WORKLOAD_FILES} files.")
        seen.append(path)
        tree = read_yaml(path)
        if not tree:
            raise ConfigError(f"{path} is empty. A workload file needs settings, such as `dataset:` and `reader:`.")
        names = tree.pop("defaults", None) or []
        if not isinstance(names, list) or not all(isinstance(each, str) for each in names):
            raise ConfigError(f"{path}: defaults must be a list of workloads, such as [resnet50, _self_].")
        own = Source(path, _settings(tree), is_record="changes" in tree)
        sources = []
        for each in names if "_self_" in names else [*names, "_self_"]:
            sources += [own] if each == "_self_" else self._sources(self.workload_name(each), seen)
        return sources


def _yaml_files(folders: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for folder in folders:
        for path in (*sorted(folder.glob("*.yaml")), *sorted(folder.glob("*.yml"))):
            if not path.name.startswith(".") and path.is_file():
                found.setdefault(path.stem, path)
    return found


def _preset(name: str) -> Source:
    with initialize_config_dir(str(PACKAGED), version_base="1.3"):
        composed = compose(overrides=[f"+workload={name}"])
    return Source(None, tuple(flatten("workload", OmegaConf.to_container(composed.workload))))


def _settings(tree: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    """A file holds a workload's keys or, like the record of a run, a whole config."""
    if not isinstance(tree.get("workload"), dict):
        return tuple(flatten("workload", tree))
    others = [(str(key), value) for key, value in tree.items() if key not in _NOT_REPLAYED]
    return (*flatten("workload", tree["workload"]), *others)
