"""The settings that a run saved, ours or DLIO's, as dotted keys."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ..config.keys import TYPES
from ..config.settings import flatten, has_interpolation, translate
from ..config.yaml_file import read_yaml
from ..core.errors import ConfigError
from .comparison import short_key

# These top-level keys change nothing that a run measures.
NO_EFFECT = {"output", "resume", "repeats", "strict", "max_accelerators_per_rank", "changes", "warnings", "tag"}
NO_EFFECT |= {"baseline", "tolerance_percent", "latency_tolerance_percent", "fail_on_regression", "dry_run", "plan"}


def flat(settings: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(settings, dict):
        yield prefix.removesuffix("."), settings
        return
    for key, value in settings.items():
        yield from flat(value, f"{prefix}{key}.")


def our_settings(path: Path) -> dict[str, Any]:
    """Empty if the summary was copied without this file."""
    try:
        found = flat(yaml.safe_load(path.read_bytes()))
    except (OSError, yaml.YAMLError):
        return {}
    return {short_key(key): _shown(value) for key, value in found if key.partition(".")[0] not in NO_EFFECT}


def dlios_settings(path: Path) -> dict[str, Any]:
    """Those under `workload` that we have too, in our spelling. That leaves out any credentials."""
    values: dict[str, Any] = {}
    with suppress(ConfigError):
        for setting in flatten({"workload": read_yaml(path).get("workload")}):
            with suppress(ConfigError):
                values |= translate([setting])[0]
    known = (key for key in values if key in TYPES and not has_interpolation(values[key]))
    return {short_key(key): _shown(values[key]) for key in known}


def _shown(value: Any) -> Any:
    """In a comparison, None is a fact that is not known."""
    return "unset" if value is None else list(value) if isinstance(value, tuple) else value
