"""A sweep whose points a Hydra sweeper plug-in picks, or a launcher plug-in starts."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, open_dict

from .arguments import Overrides
from .composer import Composer
from .points import Point, group_words, label, make_point
from .values import quoted


def uses_plugin(hydra: Any, *kinds: str) -> bool:
    return any("hydra_plugins." in str(hydra[kind]) for kind in kinds or ("sweeper", "launcher"))


@dataclass(frozen=True)
class PluginSweep:
    """The plug-in sets stand-in keys under `swept`, so that its values are mended and checked like typed ones."""

    overrides: Overrides
    composer: Composer

    @property
    def submits_jobs(self) -> bool:
        return uses_plugin(self._hydra(), "launcher")

    @property
    def maximises(self) -> bool:
        return "maximize" in str(self._hydra()["sweeper"].get("direction"))

    def point(self, node: DictConfig) -> Point:
        """Of the config that Hydra hands to a task."""
        chosen = self._first()
        for key in self.overrides.swept:
            picked = node.swept[_stand_in(key)]
            chosen[key] = {label(each): each for each in self.overrides.values[key]}.get(str(picked), picked)
        return make_point(chosen, self.overrides, self.composer)

    def run(self, task: Callable[[DictConfig], float], folder: Path) -> None:
        """Hydra writes no files for a task, since it would do so on every rank."""
        words = group_words(self._first(), self.overrides, self.composer)
        settings = {"sweep.dir": quoted(str(folder)), "output_subdir": "null", "job.chdir": "false"}
        settings["sweep.subdir"] = "job${hydra.job.num}" if self.submits_jobs else "."
        ours = [f"hydra.{key}={value}" for key, value in settings.items()]
        node = self.composer.load_configuration(self.composer.root, words + ours, RunMode.MULTIRUN)
        if node.hydra.sweeper.get("params"):
            with open_dict(node):
                node.hydra.sweeper.params = None  # they are among the overrides already
        context = HydraContext(self.composer, Callbacks(node))
        sweeper = Plugins.instance().instantiate_sweeper(hydra_context=context, task_function=task, config=node)
        swept = [f"++swept.{_stand_in(key)}={self._space(key, text)}" for key, text in self.overrides.swept.items()]
        sweeper.sweep([*node.hydra.overrides.task, *swept])

    def _first(self) -> dict[str, Any]:
        return {key: values[0] for key, values in self.overrides.values.items()}

    def _hydra(self) -> Any:
        return self.composer.compose(group_words(self._first(), self.overrides, self.composer)).hydra

    def _space(self, key: str, text: str) -> str:
        if re.search(r"(^|[(, ])(range|interval)\(", text):
            return text
        return ",".join(quoted(label(each)) for each in self.overrides.values[key])


def _stand_in(key: str) -> str:
    return re.sub(r"\W", "_", key)
