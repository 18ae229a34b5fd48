"""A sweep whose points a Hydra sweeper plug-in picks, or a launcher plug-in starts."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig

from .arguments import Overrides
from .composer import Composer
from .keys import dump
from .points import Point, group_overrides, label, make_point
from .values import escaped, in_grammar


def uses_plugin(hydra: Any, *kinds: str) -> bool:
    return any("hydra_plugins." in str(hydra[kind]) for kind in kinds or ("sweeper", "launcher"))


@dataclass(frozen=True)
class PluginSweep:
    """The plug-in sweeps an alias of each key, under `swept`. Its values are then checked like typed ones."""

    overrides: Overrides
    hydra: dict[str, Any]  # Hydra's own settings
    composer: Composer

    @property
    def submits_jobs(self) -> bool:
        return uses_plugin(self.hydra, "launcher")

    @property
    def maximises(self) -> bool:
        return "maximize" in str(self.hydra["sweeper"].get("direction"))

    def point(self, node: DictConfig) -> Point:
        """The point of a config that Hydra hands to the task function."""
        picked = {key: self._as_typed(key, node.swept[_alias(key)]) for key in self.overrides.swept}
        return make_point(self.overrides.first_point | picked, self.overrides, self.composer)

    def _as_typed(self, key: str, picked: Any) -> Any:
        """The typed value that the plug-in's text stands for, with quotes or without. A number stays as it is."""
        values = self.overrides.values[key]
        return next((each for each in values if str(picked) in (label(each), _quoted(each))), picked)

    def run(self, task: Callable[[DictConfig], float], folder: Path) -> None:
        """Hydra writes no files for a task, since it would do so on every rank."""
        words = group_overrides(self.overrides.first_point, self.overrides, self.composer)
        words += [f"hydra.sweep.dir={in_grammar(escaped(str(folder)))}", "hydra.output_subdir=null"]
        words += [
            "hydra.sweep.subdir=" + ("job${hydra.job.num}" if self.submits_jobs else "."),
            "hydra.job.chdir=false",
        ]
        words += ["hydra.sweeper.params=null"] if self.hydra["sweeper"].get("params") else []  # `overrides` has them
        for key, text in self.overrides.swept.items():
            if not re.search(r"(^|[(, ])(range|interval)\(", text):
                text = ",".join(map(_quoted, self.overrides.values[key]))
            words.append(f"++swept.{_alias(key)}={text}")
        self.composer.hydra.multirun(self.composer.root, task, words, with_log_configuration=False)
        if (file := folder / "optimization_results.yaml").exists():
            results = yaml.safe_load(file.read_bytes())
            keys = {f"++swept.{_alias(key)}": key for key in self.overrides.swept}
            best = results.get("best_params", {})
            results["best_params"] = {keys[name]: self._as_typed(keys[name], value) for name, value in best.items()}
            file.write_text(dump(results), encoding="utf-8")


def _quoted(value: Any) -> str:
    return in_grammar(escaped(label(value)))


def _alias(key: str) -> str:
    return re.sub(r"\W", "_", key)
