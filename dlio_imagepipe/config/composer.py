"""Hydra, set up to compose from the user's folders and ours. The only module that imports Hydra's private ones.

`@hydra.main` and `hydra.compose` cannot put a user's folder ahead of ours, and they replace the Hydra state of a
calling program. `@hydra.main` would also make folders and logs on every rank.
"""

import argparse
import copy
import importlib
import io
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..core.errors import ConfigError, errors_from, suggestion
from . import dlio
from .keys import Values
from .settings import KINDS, checked, composed_key, flatten, has_interpolation, nested
from .user_files import TOP_LEVEL, UserFiles
from .values import shown

hydra_flags = get_args_parser
_BASE_REFERENCES = ("${dlio_imagepipe.", "${workload.")


class Composition:
    """A config that Hydra composed, with its settings by dotted key. References in them are not resolved yet."""

    def __init__(self, node: DictConfig) -> None:
        self._node = node
        tree: Any = OmegaConf.to_container(node, enum_to_str=True)
        self.hydra: dict[str, Any] = tree.pop("hydra", {})
        self.files: dict[str, Any] = tree.pop("files", {})  # what each user's file set, in the order of merging
        self.group_files = {group: tree.pop(group, {}) for group in ("format", "loader")}
        dlio_keys = flatten(tree.pop("dlio", {}), "workload.")
        self.values = {dlio.our_key(key): value for key, value in (*flatten(tree), *dlio_keys)}
        self.origins = {key: path for path, file in self.files.items() for key in file["values"]}  # the last file wins

    @cached_property
    def preset(self) -> Values:
        """The checked values that no user's file states, for the preset's own accelerator."""
        unstated = {key: self.values[key] for key in (self.values.keys() & KINDS) - self.origins.keys()}
        if not self.files:  # then conf/base.yaml's references can be resolved in place, which saves a copy
            ours = [key for key, value in unstated.items() if str(value).startswith(_BASE_REFERENCES)]
            with clear_errors():
                unstated |= {key: OmegaConf.select(self._node, key) for key in ours}
        above = {"accelerator": "${workload.accelerator}"} if "accelerator" in self.origins else {}
        return self.resolved(unstated, above)

    def resolved(self, values: Values, above: Values, warnings: list[str] | None = None) -> Values:
        """`values`, resolved and checked. Their references see this config, with `above` laid over it."""
        references = {key: value for key, value in values.items() if has_interpolation(value)}
        found = {}
        if references:
            # The references are resolved in a copy without types, so that `1e6` from a variable can become an integer.
            # Each is put under KEY_, since `above` may replace KEY itself.
            beside = {composed_key(key) + "_": value for key, value in references.items()}
            with clear_errors():
                tree = nested(self.values | above | beside)
                context = OmegaConf.create(tree | {"hydra": self.hydra if "${hydra" in str(tree) else {}})
            with _as_hydra_config(context):
                for key, text in references.items():
                    with errors_from(None if key in above else self.origins.get(key)):
                        found[key] = checked(key, _select(context, key, text), [] if warnings is None else warnings)
        return {key: checked(key, value, []) for key, value in values.items() if key not in found} | found


def _select(context: DictConfig, key: str, text: Any) -> Any:
    try:
        value = OmegaConf.select(context, composed_key(key) + "_", default="???")  # OmegaConf's missing value
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    except (OmegaConfBaseException, RecursionError) as error:
        raise ConfigError(f"{key}={shown(text)} cannot be resolved: {str(error).splitlines()[0][:200]}") from None


@contextmanager
def _as_hydra_config(node: DictConfig) -> Iterator[None]:
    """`${hydra:...}` reads a global, which a calling program may have set too."""
    current = HydraConfig.instance()
    callers = current.cfg
    current.cfg = node  # type: ignore[assignment]
    try:
        yield
    finally:
        current.cfg = callers


class _Repository(ConfigRepository):
    def __deepcopy__(self, memo: object) -> "_Repository":
        """Hydra copies it for each composition, only to replace `sources`. A deep copy would copy every schema."""
        return copy.copy(self)


class Composer:
    """Compositions and files are cached: one takes a tenth of a second, and a sweep's points mostly share them."""

    def __init__(self, folders: Sequence[Path] = (), top_level: str | None = None) -> None:
        version.setbase("1.3")
        # Now, since a submitted job replaces Hydra's store of schemas with that of the process that submitted it.
        importlib.import_module("dlio_imagepipe.conf")
        Plugins.instance().register(UserFiles)
        search_path = create_config_search_path("pkg://dlio_imagepipe.conf")
        if folders:
            search_path.prepend("user", "user://" + json.dumps([[str(each.absolute()) for each in folders], top_level]))
        self._arguments, self._loader = (folders, top_level), ConfigLoaderImpl(search_path)
        self._loader.repository = _Repository(search_path)
        self.hydra = Hydra("dlio_imagepipe", self._loader)
        self.root = TOP_LEVEL if top_level else "config"
        self.compose, self.group_file = cache(self._compose), cache(self._group_file)
        self.options = cache(self._loader.repository.get_group_options)
        if top_level and not self._loader.repository.config_exists(TOP_LEVEL):
            raise ConfigError(f"There is no config {top_level}. Its folder needs --config-dir.")

    def __reduce__(self) -> tuple[Any, ...]:
        """Another rank or a submitted job sets Hydra up afresh."""
        return Composer, self._arguments

    def _compose(self, root: str, *overrides: str) -> Composition:
        advice = " --config-dir, unlike --config-path, reads no config.yaml." if self._arguments[1] == "config" else ""
        with clear_errors(advice):
            return Composition(self.hydra.compose_config(root, list(overrides), RunMode.RUN))

    def _group_file(self, group: str, name: str) -> Any:
        with clear_errors():
            loaded = self._loader.repository.load_config(f"{group}/{name}")
        return OmegaConf.to_container(loaded.config) if loaded else {}

    def option_named(self, group: str, typed: str) -> str | None:
        """The group's choice that `typed` names, in any letter case."""
        return next((name for name in self.options(group) if name.lower() == typed.lower()), None)

    def output_for(self, flags: argparse.Namespace, parser: argparse.ArgumentParser, overrides: list[str]) -> str:
        """What Hydra prints or logs for a flag such as --info. It is returned, since only rank 0 may print."""
        logger = logging.getLogger()
        handlers, level = logger.handlers[:], logger.level
        with redirect_stdout(io.StringIO()) as output, redirect_stderr(output), clear_errors():
            try:
                if flags.help or flags.hydra_help:
                    show = self.hydra.app_help if flags.help else self.hydra.hydra_help
                    unlogged = ["hydra/hydra_logging=none"]  # setting up a log would close the program's own
                    show(self.root, parser, argparse.Namespace(overrides=unlogged, resolve=flags.resolve))
                elif flags.shell_completion:
                    self.hydra.shell_completion(self.root, overrides)
                elif flags.info:
                    self.hydra.show_info(flags.info, self.root, overrides)
                else:
                    self.hydra.show_cfg(self.root, overrides, flags.cfg, flags.package, flags.resolve)
            except SystemExit:
                raise ConfigError(f"The config has no {flags.package}. --cfg {flags.cfg} lists every key.") from None
            finally:
                logger.handlers = handlers
                logger.setLevel(level)
        return output.getvalue().rstrip("\n") + "\n"


@contextmanager
def clear_errors(if_missing: str = "") -> Iterator[None]:
    """Hydra's and OmegaConf's errors as one line each."""
    try:
        yield
    except ConfigError:
        raise
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        advice = suggestion(name, error.options) if error.options else "Its folder needs --config-dir."
        plugin = " A plug-in must be installed first." if group in ("hydra/sweeper", "hydra/launcher") else ""
        raise ConfigError(f"There is no config {error.missing_cfg_file}. {advice}{plugin}{if_missing}") from None
    except RecursionError:
        raise ConfigError("A defaults list or a reference leads back to itself.") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        text = f"{error} {error.__cause__ or ''}".partition("reference_type=")[0].partition("object_type=")[0]
        raise ConfigError(" ".join(text.split())[:500]) from None
