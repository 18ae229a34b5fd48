"""From one choice of each typed key's values to the `Config` of that run."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..core.errors import ConfigError
from .arguments import Overrides
from .composer import Composer, with_values
from .keys import Values
from .layer import FIGURES, Layer, Reference, canonical, flatten, make_layer, marked, place
from .resolve import resolve
from .schema import Config
from .structured import dump
from .user_files import GROUPS, naming, without_suffix, workload_name
from .values import Plain, quoted, shown

Choices = Mapping[str, Collection[str]]


@dataclass(frozen=True)
class Point:
    """One run: its config or, in a sweep, why it cannot run."""

    config: Config | None = None
    refusal: str | None = None
    swept: dict[str, str] = field(default_factory=dict)


def label(value: Any) -> str:
    value = value.text if isinstance(value, Reference) else value
    return value if isinstance(value, str) else dump([value], default_flow_style=True).strip()[1:-1]


def group_words(chosen: Values, overrides: Overrides, composer: Composer) -> list[str]:
    """The overrides that choose files. A name without a file, such as a workload's own accelerator, is only a value."""
    words = []
    for key, value in chosen.items():
        if key == "workload":
            words.append(f"workload={quoted(workload_name(value, composer.options(key)))}")
        elif key in overrides.groups:
            words.append(f"{key}={label(value)}")
        elif key in GROUPS and isinstance(value, str):
            words += [f"{key}={quoted(name)}" for name in composer.options(key) if name.lower() == value.lower()][:1]
    return [*words, *overrides.hydra]


def typed_layer(chosen: Values, overrides: Overrides, composer: Composer) -> Layer:
    choices = _choices(composer, composer.compose(group_words(chosen, overrides, composer)).layers)
    values = {key: value for key, value in chosen.items() if key != "workload" and key not in overrides.groups}
    return make_layer([setting for key, value in values.items() for setting in flatten(key, value)], choices)


def make_point(chosen: Values, overrides: Overrides, composer: Composer) -> Point:
    """A mistyped key or value is raised, since it spoils the command; what only this point suffers is its refusal."""
    composition = composer.compose(group_words(chosen, overrides, composer))
    node, choices = composition.node, _choices(composer, composition.layers)
    typed = typed_layer(chosen, overrides, composer)
    files = [
        each for each in composition.layers if each.origin != "choice" or not each.values.keys() <= {*typed.values}
    ]
    name = without_suffix(composition.hydra["runtime"]["choices"].get("workload") or "")
    if not name:  # a top-level file that describes the workload itself
        files = [replace(each, origin="workload") if "workload.name" in each.values else each for each in files]
    values = ({"workload.name": name} if name else {}) | typed.values
    folders = overrides.folders or {f"hydra.{mode}.dir": composition.hydra[mode]["dir"] for mode in ("run", "sweep")}
    folder = folders.get("hydra.sweep.dir") or folders.get("hydra.run.dir")
    if folder and not any(layer.values.get("output") for layer in (*files, typed)):
        values["output"] = marked(folder)
    layers = [*files, Layer(values, (*overrides.warnings, *typed.warnings))]
    refers = any(isinstance(value, Reference) for layer in layers for value in layer.values.values())
    with _context(with_values(node, values)) if refers else nullcontext() as context:
        layers = [_completed(layer, context, choices, typed.values) for layer in layers]
    merged = {key: value for layer in layers for key, value in layer.values.items()}
    if not merged.get("workload.name") and merged.get("task") not in ("inspect", "report"):
        known = ", ".join(composer.options("workload"))
        raise ConfigError(f"Choose a workload, such as workload=resnet50. There are {known}. --help tells more.")
    swept = {key: label(chosen[key]) for key in overrides.swept}
    try:
        return Point(resolve(layers, composer), swept=swept)
    except ConfigError as error:
        return Point(refusal=str(error), swept=swept)


def _choices(composer: Composer, layers: Collection[Layer]) -> Choices:
    own = [name for layer in layers for name in layer.values.get(FIGURES, ())]
    # A record has no table: its accelerator's figures stand in the settings themselves.
    own += [layer.values.get("accelerator") for layer in layers if "workload.name" in layer.values]
    choices = {canonical(group): composer.options(group) for group in ("format", "loader", "storage")}
    return choices | {"accelerator": [*composer.options("accelerator"), *(name for name in own if type(name) is str)]}


@contextmanager
def _context(node: DictConfig) -> Iterator[Any]:
    """An untyped copy, so that a variable's `1e6` or `HDF5` is mended like a typed value."""
    current = HydraConfig.instance()  # which ${hydra:...} reads, and a calling program may have set
    callers = current.cfg
    current.set_config(node)
    try:
        yield OmegaConf.create(OmegaConf.to_container(node))
    finally:
        current.cfg = callers


def _completed(layer: Layer, context: Any, choices: Choices, typed: Values) -> Layer:
    """With references resolved and names checked. A format or loader that we lack may be replaced by a typed one."""
    values, pending = dict(layer.values), []
    with naming(layer.path):
        for key, value in layer.values.items():
            if isinstance(value, Reference):
                pending.append((key, _resolved(key, value.text, context)))
            elif key in choices and layer.origin != "command" and value is not None:
                del values[key]
                pending += [] if key in typed and value.lower() not in choices[key] else [(key, value)]
        checked = make_layer(pending, choices)
    return replace(layer, values=values | checked.values, warnings=(*layer.warnings, *checked.warnings))


def _resolved(key: str, text: Any, context: DictConfig) -> Any:
    beside = place(key) + "_"  # the key itself may hold a later file's value
    try:
        OmegaConf.update(context, beside, text, merge=False)
        value = OmegaConf.select(context, beside)
        value = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    except (OmegaConfBaseException, RecursionError) as error:
        raise ConfigError(f"{key}={shown(text)} cannot be resolved: {str(error).splitlines()[0][:200]}") from None
    return Plain(value) if isinstance(value, str) else value
