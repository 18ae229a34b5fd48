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
    """The plug-in sets stand-in keys under `swept`, so that its values are mended and checked like typed ones."""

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
        picked = {key: self._as_typed(key, node.swept[_stand_in(key)]) for key in self.overrides.swept}
        return make_point(self.overrides.first | picked, self.overrides, self.composer)

    def _as_typed(self, key: str, picked: Any) -> Any:
        """Optuna's results name a choice as it stands in an override."""
        values = self.overrides.values[key]
        return next((each for each in values if str(picked) in (label(each), _quoted(each))), picked)

    def run(self, task: Callable[[DictConfig], float], folder: Path) -> None:
        """Hydra writes no files for a task, since it would do so on every rank."""
        words = group_overrides(self.overrides.first, self.overrides, self.composer)
        words += [f"hydra.sweep.dir={in_grammar(escaped(str(folder)))}", "hydra.output_subdir=null"]
        words += [
            "hydra.sweep.subdir=" + ("job${hydra.job.num}" if self.submits_jobs else "."),
            "hydra.job.chdir=false",
        ]
        words += ["hydra.sweeper.params=null"] if self.hydra["sweeper"].get("params") else []  # among the overrides
        for key, text in self.overrides.swept.items():
            if not re.search(r"(^|[(, ])(range|interval)\(", text):
                text = ",".join(map(_quoted, self.overrides.values[key]))
            words.append(f"++swept.{_stand_in(key)}={text}")
        self.composer.hydra.multirun(self.composer.root, task, words, with_log_configuration=False)
        if (file := folder / "optimization_results.yaml").exists():
            results, keys = (
                yaml.safe_load(file.read_bytes()),
                {f"++swept.{_stand_in(key)}": key for key in self.overrides.swept},
            )
            best = results.get("best_params", {})
            results["best_params"] = {keys[name]: self._as_typed(keys[name], value) for name, value in best.items()}
            file.write_text(dump(results), encoding="utf-8")


def _quoted(value: Any) -> str:
    return in_grammar(escaped(label(value)))


def _stand_in(key: str) -> str:
    return re.sub(r"\W", "_", key)
