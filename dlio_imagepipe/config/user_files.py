"""A Hydra config source for a user's folders. It reads files within limits, and translates DLIO's keys into ours."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf
from omegaconf.errors import GrammarParseError

from ..core.errors import ConfigError, errors_from
from .settings import GROUP_KEYS, canonical, flatten, nested, translate
from .values import choose, each_scalar, escaped, parse_scalars
from .yaml_file import read_yaml

MAX_WORKLOAD_FILES = 16
TOP_LEVEL = "top_level"  # Hydra's name for the user's top-level file, which thus cannot hide our config.yaml

_PRESETS = Path(__file__).resolve().parents[1] / "conf" / "workload"
# A user's workload may have the name of the preset that it builds on, so its defaults list uses these groups.
_PRESET = "workload/."  # our preset, even if a user's file hides it
_OWN = "own"  # the settings of a user's file, without its defaults
_LATER = "later"  # a preset that is not first in the list. It overrides what is before it, as a user's file does
_HYDRA_KEYS = {"defaults", "hydra"}
_NOT_REPEATED = ("changes", "warnings", "output", "resume", "tag")  # keys of a saved config that belong to its own run


class UserFiles(ConfigSource):
    """Its path is JSON: the folders, and the name of the user's top-level file."""

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, path)
        folders, self._top_level = json.loads(self.path)
        self._folders = [Path(folder) for folder in folders]

    @staticmethod
    def scheme() -> str:
        return "user"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return config_path == "workload" or any((folder / config_path).is_dir() for folder in self._folders)

    def is_config(self, config_path: str) -> bool:
        is_ours = config_path in ("config", "base", "schema") or config_path.startswith((_PRESET, "family/"))
        return not is_ours and self._find(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        return [] if results_filter == ObjectType.GROUP else sorted(self._files(config_path))

    def load_config(self, config_path: str) -> ConfigResult:
        path, group = self._find(config_path), config_path.rpartition("/")[0]
        assert path
        tree = _whole_preset(path) if group == _LATER else read_yaml(path)
        package = self._get_header_dict(path.read_text("utf-8-sig", "replace"))["package"]
        if group == "workload":
            tree, package = {"defaults": self._defaults(path.stem), "workload": {"name": path.stem}}, "_global_"
        elif group in ("format", "loader", "storage"):
            if not isinstance(tree.get("_target_"), str):
                raise ConfigError(f"{path} names no class. Add a line such as `_target_: my_file.MyClass`.")
            tree, package = parse_scalars(tree) | {"_folder_": str(path.parent.absolute())}, None
        elif not group.startswith("hydra"):
            if (
                not package
                and group.partition("/")[0] not in ("", "workload", _OWN, _LATER)
                and tree.keys() - _HYDRA_KEYS
            ):
                raise ConfigError(f"{path} needs the first line `# @package _global_`.")
            with errors_from(path):
                tree, package = _translated(tree, path, config_path, package or group.replace("/", ".")), "_global_"
        try:
            return ConfigResult(self.provider, str(path), OmegaConf.create(parse_scalars(tree)), {"package": package})
        except GrammarParseError as error:
            raise ConfigError(f"{path}: {error.full_key} has a ${{...}} that cannot be resolved.") from None

    def _files(self, group: str) -> dict[str, Path]:
        folders = [folder / group for folder in self._folders] + (self._folders if group == "workload" else [])
        paths = [path for folder in folders for pattern in ("*.yaml", "*.yml") for path in folder.glob(pattern)]
        return {path.stem: path for path in reversed(paths) if path.is_file() and not path.name.startswith(".")}

    def _find(self, config_path: str) -> Path | None:
        group, _, name = (self._top_level if config_path == TOP_LEVEL else config_path).rpartition("/")
        if group == _LATER:
            return _PRESETS / f"{without_suffix(name)}.yaml"
        if group == _OWN:
            return self._files("workload").get(unquote(name))  # quoted, since Hydra reads an @ as a package
        return self._files(group).get(without_suffix(name))

    def _defaults(self, workload: str) -> Any:
        """It starts from DLIO's defaults, or from a preset. Hydra refuses a repeated entry, so only the last stays."""
        first, *later = self._workload_files(workload, [])
        start = ["/family/dlio@workload", first] if first.startswith(f"/{_OWN}/") else [first]
        later = [each.replace(_PRESET, _LATER).removesuffix("@workload") for each in later]
        return [*start, *(each for number, each in enumerate(later) if each not in later[number + 1 :]), "_self_"]

    def _workload_files(self, name: str, seen: Any) -> Iterator[str]:
        """A workload's defaults list, with the lists of the user's files that it names written out."""
        path, presets = self._files("workload").get(name), [each.stem for each in _PRESETS.glob("*.yaml")]
        if (path is None or path in seen) and name in presets:
            yield f"/{_PRESET}/{name}@workload"
            return
        if path is None or path in seen or len(seen) == MAX_WORKLOAD_FILES:
            raise ConfigError(f"The defaults of {seen[0]} name {name} twice, or more than {MAX_WORKLOAD_FILES} files.")
        seen.append(path)
        if not (tree := read_yaml(path)):
            raise ConfigError(f"{path} is empty. A workload file needs settings, such as `dataset:` and `reader:`.")
        names = tree.get("defaults") or []
        if not isinstance(names, list) or not all(isinstance(each, str) for each in names):
            raise ConfigError(f"{path}: defaults must be a list of workloads, such as [resnet50, _self_].")
        for each in names if "_self_" in names else [*names, "_self_"]:
            if each == "_self_":
                yield f"/{_OWN}/{quote(name)}"
            else:
                yield from self._workload_files(workload_name(each, [*self._files("workload"), *presets]), seen)


def _whole_preset(path: Path) -> Any:
    """A preset, merged with the families that it builds on."""
    tree = read_yaml(path)
    names = [Path(each.partition("@")[0]).name for each in tree.pop("defaults", []) if each != "_self_"]
    trees = [*(_whole_preset(_PRESETS.with_name("family") / f"{name}.yaml") for name in names), parse_scalars(tree)]
    return OmegaConf.to_container(OmegaConf.merge(*trees))


def _translated(tree: dict[str, Any], path: Path, config_path: str, package: str) -> dict[str, Any]:
    """A file's settings under our keys. They are also recorded under `files`, since a merge loses their origin."""
    defaults = each_scalar(tree.pop("defaults", None) or [], lambda name: name and str(name))  # names stay text
    hydra = tree.pop("hydra", None) or {}
    is_workload, changes = config_path.startswith((_OWN + "/", _LATER + "/")), tree.get("changes") or {}
    if is_workload:
        defaults, package = [], "" if isinstance(tree.get("workload"), dict) else "workload"
    elif "_self_" not in defaults:  # Hydra wants overrides last
        defaults = sorted([*defaults, "_self_"], key=lambda entry: str(entry).startswith("{'override "))
    if config_path == TOP_LEVEL and "config" not in defaults:
        defaults = _with_our_groups(defaults)
    prefix = "" if package in ("", "_global_") else package + "."
    if not prefix and (is_workload or "changes" in tree):  # a saved config is resolved already, so `${` is escaped
        kept = {key: value for key, value in tree.items() if key not in _NOT_REPEATED}
        tree = escaped(kept) if "changes" in tree else kept
    if not isinstance(changes, dict) or not all(isinstance(pair, list) and pair for pair in changes.values()):
        raise ConfigError("changes must give each key with [the workload's value, the run's], as a run saved it.")
    values, warnings = translate(flatten(tree, prefix))
    originals = translate((key, escaped(pair[0])) for key, pair in changes.items())[0]
    originals = dict.fromkeys(map(canonical, changes)) | originals  # `translate` leaves out a null accelerator
    record = {"values": values, "warnings": warnings, "before_changes": originals}
    return nested(values) | {"defaults": defaults, "hydra": hydra, "files": {str(path): record}}


def _with_our_groups(defaults: list[Any]) -> list[Any]:
    """A top-level file names only the groups that it cares about, as DLIO's does. The others follow its workload."""
    named = [next(iter(entry), None) if isinstance(entry, dict) else entry for entry in defaults]
    others = [{group: None} for group in ("workload", *GROUP_KEYS, "storage") if group not in named]
    place = named.index("workload") + 1 if "workload" in named else 0
    return ["base", *defaults[:place], *others, *defaults[place:]]


def without_suffix(name: str) -> str:
    return name.removesuffix(".yaml").removesuffix(".yml")


def workload_name(typed: Any, known: list[str]) -> str:
    try:
        return choose(without_suffix(str(typed)), known)
    except ConfigError as advice:
        raise ConfigError(f"There is no workload {typed}. {advice} Your own file needs --config-dir FOLDER.") from None
