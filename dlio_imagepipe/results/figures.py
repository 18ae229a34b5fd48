"""A figure that could not be measured is NaN in a rank's record, and None in the summary."""

import math


def known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def whole(value: float) -> int | None:
    return round(value) if math.isfinite(value) else None


def ratio(part: float, of: float | None) -> float | None:
    return known(part / of) if of else None
