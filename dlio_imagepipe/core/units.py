"""Figures as people read them."""


def number(value: float) -> str:
    """Three significant digits, or the whole number."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{number(count)} {unit}"
        count /= 1000
    return f"{number(count)} PB"


def duration(seconds: float) -> str:
    if seconds >= 0.9995 or not seconds:
        return f"{number(seconds)} s"
    return f"{number(seconds * 1e3)} ms" if seconds >= 0.9995e-3 else f"{number(seconds * 1e6)} us"


def count(amount: float, noun: str) -> str:
    return f"{number(amount)} {noun}{'' if amount == 1 else 's'}"


def rough_duration(seconds: float) -> str:
    """Coarsely rounded, as suits an estimate."""
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
