"""Putting signals off until the search can stop without losing anything."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Signals:
    number: int | None = None
    """The first that came."""

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        caught = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # not under nohup
            caught.append(signal.SIGHUP)
        if threading.current_thread() is not threading.main_thread():
            caught = []
        before = {number: signal.signal(number, self._remember) for number in caught}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _remember(self, number: int, _: object) -> None:
        self.number = self.number or number
