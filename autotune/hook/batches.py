"""Times the training thread's wait for torch's DataLoader, on which the frameworks' loaders are built."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any


class BatchWait:
    def __init__(self, torch: Any, clock: Callable[[], float]) -> None:
        self._seconds = 0.0
        self._clock = clock
        self._thread = threading.get_ident()  # a thread that prefetches keeps no step waiting
        self._waiting = False
        loader = torch.utils.data.dataloader
        loader.DataLoader.__iter__ = self._timed(loader.DataLoader.__iter__)  # starts each epoch's workers
        loader._BaseDataLoaderIter.__next__ = self._timed(loader._BaseDataLoaderIter.__next__)

    def take(self) -> float:
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def _timed(self, method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @functools.wraps(method)
        def timed(loader: Any) -> Any:
            if self._waiting or threading.get_ident() != self._thread:  # one loader may read from another
                return method(loader)
            self._waiting, began = True, self._clock()
            try:
                return method(loader)
            finally:
                self._waiting = False
                self._seconds += self._clock() - began

        return timed
