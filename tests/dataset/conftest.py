import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image


@pytest.fixture
def tree(tmp_path):
    """Makes files under one folder: tiny images where the name says so, else text."""
    root = tmp_path / "data"
    root.mkdir()

    def make(*names):
        for name in names:
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            kind = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}.get(path.suffix.lower())
            encoded = io.BytesIO(b"some text\n")
            if kind:
                Image.new("RGB", (6, 4)).save(encoded, kind)
            path.write_bytes(encoded.getvalue())
        return root

    return make


class ThreadGroup:
    """Ranks as threads. Values cross by pickle, as they do under MPI."""

    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self._slots, self._barrier = rank, len(slots), slots, barrier

    def all_gather(self, work):
        try:
            self._slots[self.rank] = pickle.dumps((work(), None))
        except Exception as error:
            self._slots[self.rank] = pickle.dumps((None, error))
        self._barrier.wait()
        outcomes = [pickle.loads(slot) for slot in self._slots]
        self._barrier.wait()
        for _, error in outcomes:
            if error:
                raise error
        return [value for value, _ in outcomes]

    def gather(self, value):
        values = self.all_gather(lambda: value)
        return [] if self.rank else values

    def on_rank_0(self, work):
        return self.all_gather(work if self.rank == 0 else lambda: None)[0]


@pytest.fixture
def on_ranks():
    def run(size, work):
        slots, barrier = [None] * size, threading.Barrier(size, timeout=60)
        with ThreadPoolExecutor(size) as pool:
            return list(pool.map(lambda rank: work(ThreadGroup(rank, slots, barrier)), range(size)))

    return run
