"""The study in the database that `--storage` names.

The journal in the study folder is always written first. So losing the database loses no probe, reading a
study needs no password, and a copied folder does not write into the original's trials.
"""

import contextlib
import hashlib
import importlib.util
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy
from optuna.exceptions import OptunaError
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from autotune.errors import AutotuneError, InputError
from autotune.masking import MASK, mask
from autotune.records.probe import Probe
from autotune.study.trials import Trials, probe_of

_NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "cifs", "smb", "ceph", "beegfs", "wekafs", "panfs", "fuse.")
_PATIENCE_S = 10

_log = logging.getLogger(__name__)


class Database:
    def __init__(self, url: str, folder: Path, journal: Sequence[FrozenTrial]) -> None:
        """Connect, and add what the database lacks of `journal`."""
        self._shown = mask(url)
        address = _address(url)
        if address.get_backend_name() == "sqlite" and address.database:
            _warn_if_on_network(Path(address.database))
        with self._explained():
            try:
                self._storage = RDBStorage(address.render_as_string(hide_password=False), _options(address))
            except ImportError as error:
                raise InputError(
                    f"--storage {self._shown} needs a driver: {error.__cause__}. "
                    "For PostgreSQL, run `pip install 'psycopg[binary]'`."
                ) from None
            self._trials = self._find(folder, journal)
            self._trials.create()
            for ours, theirs in itertools.zip_longest(journal, self._trials.frozen()):
                if theirs is None:
                    self._trials.add(ours)
                elif not theirs.state.is_finished():
                    self._trials.finish(probe_of(ours))

    def add(self, trial: FrozenTrial) -> None:
        with self._explained():
            self._trials.add(trial)

    def finish(self, probe: Probe) -> None:
        with self._explained():
            self._trials.finish(probe)

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _find(self, folder: Path, journal: Sequence[FrozenTrial]) -> Trials:
        """This folder's study. One that an earlier folder of the same path left is kept as it is."""
        name = f"{folder.resolve().name}-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:8]}"
        for attempt in itertools.count(1):
            trials = Trials(self._storage, name if attempt == 1 else f"{name}-{attempt}")
            stored = trials.frozen()
            if len(stored) <= len(journal) and all(map(_same_launch, stored, journal)):
                break
        return trials

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OptunaError, RuntimeError) as error:
            cause = error.__cause__ or error
            detail = mask(str(getattr(cause, "orig", None) or cause)).strip().partition("\n")[0]
            raise AutotuneError(
                f"Cannot use the database {self._shown}: {detail.rstrip('.')}. No probe is lost: run the "
                "same command when it is back. A password can also come from PGPASSWORD or ~/.pgpass."
            ) from None


def _address(url: str) -> sqlalchemy.URL:
    try:
        address = sqlalchemy.make_url(url)
        if address.drivername in ("postgres", "postgresql"):
            # SQLAlchemy's default driver differs between its versions.
            driver = "psycopg2" if importlib.util.find_spec("psycopg2") else "psycopg"
            address = address.set(drivername=f"postgresql+{driver}")
        address.get_dialect()
    except (ArgumentError, ValueError):
        raise InputError(
            f"--storage {mask(url)} is not a database URL such as postgresql://user@host/name. "
            "Without the option, the study is kept in its folder alone."
        ) from None
    # A stored URL has its password masked; the driver then looks in its usual places.
    if address.password == MASK:
        address = address._replace(password=None)
    return address.difference_update_query(key for key, value in address.query.items() if value == MASK)


def _options(address: sqlalchemy.URL) -> dict[str, Any]:
    """A connection idles for as long as a probe runs, and a server that has vanished must not hang us."""
    options: dict[str, Any] = {"pool_pre_ping": True}
    if address.get_driver_name().startswith("psycopg"):
        limits = {"connect_timeout": _PATIENCE_S, "tcp_user_timeout": _PATIENCE_S * 1000}
        options["connect_args"] = {key: limit for key, limit in limits.items() if key not in address.query}
    return options


def _same_launch(one: FrozenTrial, other: FrozenTrial) -> bool:
    first, second = probe_of(one), probe_of(other)
    if one.state.is_finished():
        return first == second
    return (first.flags, first.slot) == (second.flags, second.slot)


def _warn_if_on_network(path: Path) -> None:
    mounts = [m for m in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(m.mountpoint)]
    kind = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    if kind.startswith(_NETWORK_FILE_SYSTEMS):
        _log.warning(
            "Warning: %s is on a network file system (%s), where SQLite's locks are not reliable. "
            "Use PostgreSQL, or leave --storage out.",
            path,
            kind,
        )
