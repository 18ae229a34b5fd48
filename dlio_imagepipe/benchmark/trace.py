"""One trace of all ranks, in Chrome's trace event format, which Perfetto opens."""

import json
from pathlib import Path
from typing import NamedTuple

from ..mpi.world import World
from ..results.folder import TRACE, write_text
from ..results.rank import RankRecord

_MAX_EVENTS = 1_000_000  # of all ranks
_STEP_PHASES = ("wait", "step", "barrier", "checkpoint")
_LOOP_THREAD = -1  # before any of a loader's


class _Event(NamedTuple):
    name: str
    thread: int
    start_ns: int
    end_ns: int


class Trace:
    """Events become text after each pass. Kept as objects, they would lengthen the next pass's garbage collections."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._room = _MAX_EVENTS // world.size
        self._origin_ns: int | None = None
        self._tracks: dict[int, int] = {}
        self._is_cut = False
        self._texts = [self._label("process_name", world.rank_name), self._label("thread_name", "step loop")]

    @property
    def steps_wanted(self) -> int:
        """Steps get at most half of the remaining events, and the loader the rest."""
        return self._room // (2 * len(_STEP_PHASES))

    def add(self, record: RankRecord) -> None:
        if self._origin_ns is None:  # hosts' clocks differ, so times count from the first barrier
            self._origin_ns = int(record.began * 1e9)
        times = (record.step_times()[: self.steps_wanted] * 1e9).astype(int)
        events = [
            _Event(name, _LOOP_THREAD, start, end)
            for edges in times.tolist()
            for name, start, end in zip(_STEP_PHASES, edges, edges[1:], strict=False)
            if end > start
        ]
        events += [_Event(name, thread, start, start + length) for name, thread, start, length in record.tally.trace]
        self._is_cut |= len(events) > self._room or len(times) < record.steps or _lacks_calls(record)
        events = sorted(events, key=lambda event: (event.start_ns, -event.end_ns))[: self._room]
        self._room -= len(events)
        if events:
            self._texts.append(",\n".join(self._line(event, self._origin_ns) for event in events))

    def write(self, folder: Path) -> bool:
        """Returns whether the trace is whole."""
        texts = self._world.gather(",\n".join(self._texts))
        self._world.on_rank_0(lambda: write_text(folder / TRACE, '{"traceEvents":[\n' + ",\n".join(texts) + "\n]}\n"))
        return not self._world.any(self._is_cut)

    def _label(self, kind: str, label: str) -> str:
        place = {"pid": self._world.rank + 1, "tid": self._track(_LOOP_THREAD)}
        return json.dumps({"ph": "M", "name": kind, **place, "args": {"name": label}})

    def _line(self, event: _Event, origin_ns: int) -> str:
        """Both ends are whole microseconds. A thread's events must not overlap, as rounded lengths would make them."""
        start, end = (event.start_ns - origin_ns) // 1000, (event.end_ns - origin_ns) // 1000
        place = f'"pid":{self._world.rank + 1},"tid":{self._track(event.thread)}'
        return f'{{"ph":"X","name":{json.dumps(event.name)},{place},"ts":{start},"dur":{end - start}}}'

    def _track(self, thread: int) -> int:
        """Perfetto takes a thread id to be unique across processes. The step loop's equals its process id."""
        number = self._tracks.setdefault(thread, len(self._tracks))
        return number * self._world.size + self._world.rank + 1


def _lacks_calls(record: RankRecord) -> bool:
    """Whether the loader dropped events, for which it has a limit of its own in each pass."""
    tally = record.tally
    traced = sum(name in ("open", "read") for name, *_ in tally.trace)
    return 0 < traced < (tally.opens or 0) + (tally.reads or 0)
