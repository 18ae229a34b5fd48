"""Text from users and files, made safe and short enough to print."""

from collections.abc import Sequence

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if code != ord("\n")}


def printable(text: str) -> str:
    """File names may hold any bytes, and must not drive the terminal."""
    return text.translate(_CONTROLS).encode(errors="backslashreplace").decode()


def listed(names: Sequence[str], most: int = 8, separator: str = ", ") -> str:
    """The first `most` names, and a count of the rest: "a, b and 3 more"."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return separator.join(names[:most]) + rest or "nothing"
