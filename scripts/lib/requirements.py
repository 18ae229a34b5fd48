"""Prints what building and running need, and the extras named as arguments, as a requirements file."""

import sys
import tomllib
from pathlib import Path

settings = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
project = settings["project"]
extras = [requirement for extra in sys.argv[1:] for requirement in project["optional-dependencies"][extra]]
# Without build isolation nothing else would bring the build tools.
print(*settings["build-system"]["requires"], "cmake", "ninja", *project["dependencies"], *extras, sep="\n")
