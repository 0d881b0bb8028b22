"""This module mirrors a study to the database that `--storage` names, and reads it back from there.

The journal in the study folder is always written first. So losing the database loses no probe, reading a
study needs no password, and a copied folder does not write into the original's trials.
"""

import contextlib
import hashlib
import importlib.util
import itertools
import logging
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy
from optuna import get_all_study_names
from optuna.exceptions import OptunaError
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from autotune.errors import AutotuneError, InputError
from autotune.masking import MASK, mask
from autotune.records.config import Config
from autotune.study.trials import Trials, probe_of

_NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "cifs", "smb", "ceph", "beegfs", "wekafs", "panfs", "fuse.")
_PATIENCE_S = 10

_log = logging.getLogger(__name__)


class Database:
    def __init__(self, url: str, folder: Path) -> None:
        self._folder = folder.resolve()
        # The hash keeps apart the studies of folders that share a name.
        self._name = f"{self._folder.name}-{hashlib.sha256(bytes(self._folder)).hexdigest()[:8]}"
        self._writer = uuid.uuid4().hex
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

    def stored(self, *, required: bool) -> tuple[str, list[FrozenTrial]] | None:
        """Return the setup and trials of the study that was last written from this folder's path.

        If one is `required`, the folder may instead bear the name that a study has in the database.
        """
        with self._explained():
            known = get_all_study_names(self._storage)
            own = [name for name in known if re.fullmatch(re.escape(self._name) + r"(-\d{1,4})?", name)]
            studies = [Trials(self._storage, name) for name in own or [self._folder.name] * required]
            last = max(studies, key=lambda study: study.attributes().get("opened_at", 0), default=None)
            if last and (setup := last.attributes().get("setup")):
                return setup, last.frozen()
        if not required:
            return None
        alike = sorted(name for name in known if name.startswith(f"{self._folder.name}-") and name not in own)
        hint = f" To restore one from another path, give its name: {', '.join(alike)}." if alike else ""
        raise InputError(f"{self._shown} has no study to restore to {self._folder}.{hint}")

    def mirror(self, journal: Sequence[FrozenTrial]) -> list[Config]:
        """Become the study's writer, add what it lacks of `journal`, and return what is enqueued there."""
        with self._explained():
            self._trials = self._find(journal)
            self._trials.set_attribute("writer", self._writer)
            self._trials.set_attribute("opened_at", time.time())
            for ours, theirs in itertools.zip_longest(journal, self._trials.frozen()):
                if theirs is None:
                    self._trials.add(ours)
                elif not theirs.state.is_finished():
                    self._trials.finish(probe_of(ours))
            return self._trials.enqueued()

    @contextlib.contextmanager
    def writing(self) -> Iterator[Trials]:
        """Yield the trials, unless another machine has restored the study and writes to it now."""
        with self._explained():
            if self._trials.attributes()["writer"] != self._writer:
                raise AutotuneError(
                    f"Another search has taken over this study in {self._shown}. No probe is lost: "
                    "run the same command to go on."
                )
            yield self._trials

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _find(self, journal: Sequence[FrozenTrial]) -> Trials:
        """Return this folder's study. One that another folder of the same path left is kept as it is."""
        for attempt in itertools.count(1):
            trials = Trials(self._storage, self._name if attempt == 1 else f"{self._name}-{attempt}")
            stored = trials.frozen()
            if len(stored) <= len(journal) and all(map(same_launch, stored, journal)):
                break
        return trials

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OptunaError, RuntimeError, ValueError) as error:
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


def same_launch(one: FrozenTrial, other: FrozenTrial) -> bool:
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
