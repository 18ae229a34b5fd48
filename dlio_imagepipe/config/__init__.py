"""Everything between the command line and the frozen `Config` of a run."""

from .command import Command, parse_command, parse_composed
from .keys import to_yaml
from .points import Point
from .schema import Config

__all__ = ["Command", "Config", "Point", "parse_command", "parse_composed", "to_yaml"]
