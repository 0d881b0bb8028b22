"""Runs `autotune` with given launches in place of the planner's, after the first baseline.

Its first argument is their phases and flags as JSON, and the rest are autotune's.
"""

import json
import sys

from autotune.cli.app import main
from autotune.search.goal import Launch
from autotune.tuning.session import Session

_PLANNER = Session.planner


def planner_of(launches):
    """Returns what stands in for `Session.planner`. It screens only while there is a copy."""
    waiting = [Launch(*launch) for launch in launches]

    class Scripted:
        def __init__(self, session):
            self._session = session

        def __getattr__(self, name):
            return getattr(_PLANNER.fget(self._session), name)

        def next_launch(self, *where, **more):
            while waiting and waiting[0].phase == "screen" and not self._session.domain.has_copy:
                del waiting[0]
            return waiting.pop(0) if waiting else None

    return property(Scripted)


if __name__ == "__main__":
    Session.planner = planner_of(json.loads(sys.argv.pop(1)))
    main()
