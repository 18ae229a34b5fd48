"""The earlier names, until their callers have switched."""

from .abort import Failure as Ending
from .abort import give_up_after
from .abort import print_error as complain

__all__ = ["Ending", "complain", "give_up_after"]
