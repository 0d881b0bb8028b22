"""Times the training thread's wait for torch's DataLoader, on which the frameworks' loaders are built."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any


class BatchWait:
    def __init__(self, torch: Any, clock: Callable[[], float]) -> None:
        self._seconds, self._batches = 0.0, 0
        self._source: Callable[[], Any] = lambda: None  # a strong reference would keep its workers alive
        self._clock = clock
        self._thread = threading.get_ident()  # a thread that prefetches keeps no step waiting
        self._waiting = False
        loader = torch.utils.data.dataloader
        loader.DataLoader.__iter__ = self._timed(loader.DataLoader.__iter__)  # starts each epoch's workers
        loader._BaseDataLoaderIter.__next__ = self._timed(loader._BaseDataLoaderIter.__next__)

    def take(self) -> dict[str, float]:
        """Return the step's wait, its batches, and the batches that workers still owe the loader."""
        taken = {"data_s": self._seconds, "batches": self._batches}
        self._seconds, self._batches = 0.0, 0
        with contextlib.suppress(Exception):  # there may be no workers, and all of this is private to torch
            source = self._source()
            taken["backlog"] = source._tasks_outstanding - source._data_queue.qsize()
        return taken

    def _timed(self, method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        is_fetch = method.__name__ == "__next__"

        @functools.wraps(method)
        def timed(loader: Any) -> Any:
            if self._waiting or threading.get_ident() != self._thread:  # one loader may read from another
                return method(loader)
            if is_fetch:
                self._source, self._batches = weakref.ref(loader), self._batches + 1
            self._waiting, began = True, self._clock()
            try:
                return method(loader)
            finally:
                self._waiting = False
                self._seconds += self._clock() - began

        return timed
