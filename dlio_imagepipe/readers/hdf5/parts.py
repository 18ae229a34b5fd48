"""DLIO's `num_dset_per_record`: a sample has a part in each of records_0, records_1 and so on.

The key `records_{0..3}` names four such datasets. A sample is its parts, stacked on a new first axis.
"""

import re
from collections.abc import Collection, Iterator

from ..base import dlio_records_key

_RANGE = re.compile(r"(.*)\{(\d{1,9})\.\.(\d{1,9})\}")


key_of_parts = dlio_records_key


def part_names(key: str) -> Iterator[str]:
    """None at all unless the key ends with a range."""
    if found := _RANGE.fullmatch(key):
        yield from (f"{found[1]}{number}" for number in range(int(found[2]), int(found[3]) + 1))


def count_parts(names: Collection[str]) -> int:
    """How many parts a file with these datasets has. 0 if it holds anything that DLIO does not write."""
    others = set(names) - {"labels"}
    return len(others) if others == {f"records_{number}" for number in range(len(others))} else 0
