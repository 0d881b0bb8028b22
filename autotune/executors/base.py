"""What the search loop needs from a place that runs probes."""

from collections.abc import Collection
from typing import Protocol

from autotune.records.launch import Event, ProbeSpec, Slot
from autotune.records.stack import Stack


class Executor(Protocol):
    """No call but `describe` and `close` waits for anything longer than its own `timeout_s`."""

    def describe(self, watched: Collection[str]) -> tuple[Stack, dict[str, str]]:
        """The stack of one slot, and the `watched` variables that a probe inherits there."""

    def slots(self) -> list[Slot]:
        """The usable slots, busy or not. Empty while waiting for nodes; raises once that wait is over."""

    def start(self, slot: Slot, spec: ProbeSpec) -> None:
        """Launch on every node of an idle slot. The log goes to `output.log` in `spec.folder`."""

    def stop(self, slot: Slot) -> None:
        """End the slot's probe and all that it started. Its `exit` events follow."""

    def poll(self, timeout_s: float) -> list[Event]:
        """The events so far, waiting for the first at most `timeout_s`."""

    def set_aside(self, slot: Slot) -> bool:
        """Stop offering an idle slot. False if there is nowhere else to run."""

    def close(self) -> None:
        """End every probe and give everything back."""
