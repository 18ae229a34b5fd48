"""Text from users and files, made safe to print."""

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if code != ord("\n")}


def printable(text: str) -> str:
    """File names may hold any bytes, and must not drive the terminal."""
    return text.translate(_CONTROLS).encode(errors="backslashreplace").decode()
