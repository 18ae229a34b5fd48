"""Everything between the command line and the frozen `Config` of a run."""

from .command import Command, Point, parse_command, to_yaml
from .schema import Config

__all__ = ["Command", "Config", "Point", "parse_command", "to_yaml"]
