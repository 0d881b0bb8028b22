"""Stands in for packages that a framework imports but does not call when it trains a dense model."""

import builtins
import linecache
import sys
from unittest.mock import MagicMock


def stand_in(importer, *packages, **attributes):
    """Gives the modules of `importer` a mock wherever they import one of `packages` unconditionally."""
    plain = builtins.__import__

    def load(name, globals=None, locals=None, fromlist=(), level=0):
        is_absent = not level and name.partition(".")[0] in packages
        if is_absent and (globals or {}).get("__name__", "").startswith(importer):
            caller = sys._getframe(1)
            while caller.f_globals is not globals:
                caller = caller.f_back
            if not linecache.getline(caller.f_code.co_filename, caller.f_lineno).startswith(" "):
                return MagicMock(__version__="3.5.0", **attributes)
        return plain(name, globals, locals, fromlist, level)

    builtins.__import__ = load
