"""OmegaConf's `${...}` in workload files and in `hydra.run.dir`."""

from collections.abc import Iterable, Sequence
from typing import Any

from hydra.core.utils import setup_globals
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import ConfigError
from .layer import canonical
from .values import Plain, shown

MAX_REFERENCES = 20  # references to references multiply

Settings = Sequence[tuple[str, Any]]


def interpolate(settings: Settings, below: Iterable[tuple[str, Any]], above: Iterable[tuple[str, Any]]) -> Settings:
    """Resolve the references in `settings`: to each other, the settings `below` and the overrides `above`."""
    references = sum(value.count("${") for _, value in settings if isinstance(value, str))
    if not references:
        return settings
    if references > MAX_REFERENCES:
        raise ConfigError(f"There are {references} references of the form ${{...}}, and the limit is {MAX_REFERENCES}.")
    setup_globals()  # Hydra's resolvers
    known = [*_literal(below), *settings, *_literal(above)]
    return [(key, _resolved(key, value, known) if _refers(value) else value) for key, value in settings]


def _refers(value: Any) -> bool:
    return isinstance(value, str) and "${" in value


def _literal(settings: Iterable[tuple[str, Any]]) -> Settings:
    return [(key, value) for key, value in settings if not _refers(value)]


def _resolved(key: str, text: str, known: Settings) -> Any:
    if "${now:" in text and canonical(key) not in ("output", "hydra.run.dir", "hydra.sweep.dir"):
        raise ConfigError(f"{key}={shown(text)} would differ from rank to rank. Only the output folder may use now.")
    try:
        context = OmegaConf.create({"resolved": str(text)})
        for name, value in known:
            if isinstance(value, str | int | float):
                OmegaConf.update(context, name, str(value) if isinstance(value, str) else value)
        value = context.resolved
    except (OmegaConfBaseException, RecursionError) as error:
        raise ConfigError(f"{key}={shown(text)} cannot be resolved: {str(error).splitlines()[0][:200]}") from None
    return Plain(value) if isinstance(value, str) else value
