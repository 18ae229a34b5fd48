"""Lists one prefix on many threads.

S3 gives a page of keys only after the one before it. But a listing can start after any key, so a long one is cut into
ranges of keys that are listed at once. The cuts are guessed from the keys seen so far: a bad guess costs one request.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

THREADS = 32
PAGE_KEYS = 1000

_PROBE_KEYS = 20  # a new range may be empty, and its first page would then repeat the next range's keys

Item = tuple[str, dict[str, Any] | None]  # a key with what the listing tells of it, or a prefix with None


class _Range(NamedTuple):
    after: str = ""
    last: str | None = None  # None: to the end
    token: str | None = None  # where its next page starts


def list_keys(request: Callable[..., dict[str, Any]], prefix: str) -> Iterator[Item]:
    """`request` sends one ListObjectsV2 for the prefix. Items come in any order."""

    def page(keys: _Range) -> tuple[list[Item], _Range | None]:
        if keys.token:
            answer = request(ContinuationToken=keys.token, MaxKeys=PAGE_KEYS)
        else:
            answer = request(StartAfter=keys.after, MaxKeys=_PROBE_KEYS) if keys.after else request(MaxKeys=PAGE_KEYS)
        items: list[Item] = [(each["Key"], each) for each in answer.get("Contents", ())]
        items += [(each["Prefix"], None) for each in answer.get("CommonPrefixes", ())]
        # Some servers sort the prefix "a/" as "a", so only a key that is past the end in both orders ends the range.
        ended = keys.last is not None and any(key.rstrip("/") > keys.last for key, _ in items)
        rest = keys._replace(token=answer["NextContinuationToken"]) if answer["IsTruncated"] and not ended else None
        return [item for item in items if keys.after < item[0] and (keys.last is None or item[0] <= keys.last)], rest

    items, rest = page(_Range())
    yield from items
    if rest is None:
        return
    pool = ThreadPoolExecutor(THREADS, "s3 list")
    try:
        pending = {pool.submit(page, keys) for keys in _cut(rest, items, len(prefix))}
        while pending:
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            for future in done:
                items, rest = future.result()
                if rest:
                    has_room = len(pending) + len(done) < THREADS and len(items) > _PROBE_KEYS
                    ranges = _cut(rest, items, len(prefix)) if has_room else [rest]
                    pending |= {pool.submit(page, keys) for keys in ranges}
                yield from items
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _cut(rest: _Range, items: list[Item], start: int) -> list[_Range]:
    """Divides the rest of a range at the earliest place where later keys may differ from this page's.

    Only the prefix that the whole page shares is tried, since a cut after it would give ranges of less than a page.
    """
    keys = [key for key, _ in items]
    files = [key for key, facts in items if facts]
    if not keys or files != sorted(files):  # a server that does not sort cannot start after a key
        return [rest]
    latest, shared = max(keys), len(os.path.commonprefix(keys))  # noqa: RUF071, as these are no paths
    alphabet = sorted({each for key in keys for each in key[shared : shared + 3] if each.isalnum()})
    for place in range(start, shared):
        cuts = [latest[:place] + each + "~" for each in alphabet if each >= latest[place] and latest[place] in alphabet]
        if cuts := [cut for cut in cuts if latest < cut and (rest.last is None or cut < rest.last)]:
            return [rest._replace(last=cuts[0]), *map(_Range, cuts, [*cuts[1:], rest.last])]
    return [rest]
