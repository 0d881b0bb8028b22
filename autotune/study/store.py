"""This module reads and writes the study folder: its setup, its probes and its lock."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from pydantic import TypeAdapter, ValidationError

from autotune import files
from autotune.errors import AutotuneError, InputError
from autotune.hook.guard import local
from autotune.measure.outcome import abandoned
from autotune.records.config import Config, Dimension
from autotune.records.formats import NEWEST
from autotune.records.probe import Probe
from autotune.records.study import Setup, State, Variant
from autotune.study.journal import Journal, JournalReader, Reserve
from autotune.study.lock import StudyLock, is_held
from autotune.study.trials import Trials, probe_of

if TYPE_CHECKING:
    from autotune.study.database import Database

_STUDY_NAME = "autotune"
_CALIBRATION_KEY = "survey"
"""The name under which every format stores the calibration."""
_PREPARED = {"usual": "probes", "full": "real-command", "copy": "small-copy"}
_SETUP = TypeAdapter(Setup)


class Study:
    """What a study folder holds. `open` one to read it, and `acquire` it to search."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.preset_path = folder / "preset.yaml"
        self.report_path = folder / "report.html"
        self.journal_path = folder / "journal.log"
        self._setup_path = folder / "study.json"
        self._lock_path = folder / "study.lock"
        self._stop_path = folder / "stop-requested"
        self.setup: Setup | None = None
        self._live = False

    @staticmethod
    def open(folder: Path | str) -> "Study":
        """Return the study for reading. Nothing is written, so a live or read-only study opens too."""
        study = Study(Path(folder))
        # In this order, a search that ends meanwhile is not taken for an interrupted one.
        study._live = is_held(study._lock_path)
        study.setup = study._read_setup()
        if study.setup is None:
            why = "it has no study.json" if study.folder.is_dir() else "there is no such folder"
            raise InputError(f"{folder} is not a study: {why}.")
        return study

    @staticmethod
    def acquire(folder: Path | str, storage: str | None = None) -> "LiveStudy":
        """Return the study for writing: the folder's, else the one `storage` has for it, else a new one.

        Without `storage`, that of the folder's setup is used.
        """
        return LiveStudy(Path(folder), storage)

    @staticmethod
    def restore(folder: Path | str, storage: str) -> None:
        """Rebuild a study's folder from the database, or raise InputError. A study there is left alone."""
        if Study(Path(folder))._read_setup() is None:
            LiveStudy(Path(folder), storage, must_restore=True).close()

    @cached_property
    def probes(self) -> list[Probe]:
        """Return the probes by number. They are read on first use, as a caller may want the setup alone."""
        if not self.journal_path.exists():
            return []
        _, probes = self._read_journal(JournalReader(self.journal_path))
        return probes if self._live else [abandoned(probe) for probe in probes]

    @property
    def enqueued(self) -> list[Config]:
        """Return the parameters of the trials that others have enqueued. They may not fit the space."""
        if not self.journal_path.exists():
            return []
        return self._read_journal(JournalReader(self.journal_path))[0].enqueued()

    @property
    def state(self) -> State:
        state = self.setup.state if self.setup else "running"
        return "interrupted" if state == "running" and not self._live else state

    @property
    def has_final_preset(self) -> bool:
        """Whether its preset is this round's. While a study is being extended, it is still the last one's."""
        return self.state == "finished" and self.preset_path.exists()

    @property
    def is_asked_to_stop(self) -> bool:
        """Whether `ask_to_stop` was called. The folder is listed, as NFS remembers that a name was absent."""
        with contextlib.suppress(OSError):
            return self._stop_path in self.folder.iterdir()
        return False

    def ask_to_stop(self) -> None:
        """Leave word for the study's search to explore no more. This needs no lock."""
        files.write_text(self._stop_path, "Written by `autotune stop`: this study explores no more.\n")

    def probe_folder(self, number: int) -> Path:
        return self.folder / "probes" / f"{number:04d}"

    def prepared(self, variant: Variant) -> Path:
        """Return the folder of what a variant of the job built before its first step."""
        return self.folder / "prepared" / _PREPARED[variant]

    def clear_after(self, number: int) -> None:
        """Remove what a probe needed only while it ran."""
        for name in ("hook", "cache"):
            local.remove(str(self.probe_folder(number) / name))

    def _read_setup(self) -> Setup | None:
        try:
            data = json.loads(self._setup_path.read_bytes())
            if data["format"] > NEWEST:
                raise InputError(
                    f"{self.folder} is from a newer autotune (format {data['format']}). Upgrade to read it."
                )
            return _SETUP.validate_python(data | {"calibration": data.get(_CALIBRATION_KEY)})
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise InputError(f"Cannot read {self._setup_path}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._setup_path} is damaged or not autotune's: {_fault(error)}.") from None

    def _read_journal(self, backend: JournalFileBackend) -> tuple[Trials, list[Probe]]:
        try:
            trials = Trials(JournalStorage(backend), _STUDY_NAME)
            return trials, [probe_of(trial) for trial in trials.frozen()]
        except OSError as error:
            raise InputError(f"Cannot read {self.journal_path}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.journal_path} is damaged: {_fault(error)}.") from None


class LiveStudy(Study):
    """A study whose lock this process holds. Every change is on disk when its call returns."""

    def __init__(self, folder: Path, storage: str | None, *, must_restore: bool = False) -> None:
        super().__init__(folder)
        self._reserve = Reserve(folder / ".reserve")
        self._database: Database | None = None
        self._enqueued_in_database: list[Config] = []
        self._cleanup = contextlib.ExitStack()
        try:
            self._take_lock()
            self._recover()
            if url := storage or (self.setup and self.setup.request.storage):
                self._connect(url, must_restore)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "LiveStudy":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def enqueued(self) -> list[Config]:
        return self._trials.enqueued() + self._enqueued_in_database

    def close(self) -> None:
        self._cleanup.close()
        self._live = False

    def save(self, setup: Setup) -> None:
        text = _text_of(setup)
        self._lock.check()
        try:
            files.write_text(self._setup_path, text)
        except AutotuneError:
            if not self._reserve.spend():
                raise
            files.write_text(self._setup_path, text)
        self.setup = setup
        self._mirror_setup()

    def forget_stop(self) -> None:
        with self._writing():
            self._stop_path.unlink(missing_ok=True)

    def begin(self, probe: Probe, dimensions: Sequence[Dimension]) -> None:
        if probe.number != len(self.probes):
            raise ValueError(f"probe {probe.number} cannot follow {len(self.probes)} probes")
        trial = self._trials.draft(probe, dimensions)
        with self._writing():
            self._reserve.hold()  # no probe starts unless its result can be kept
            if self.setup:
                self._trials.name_metric(self.setup.request.objective)
            self._trials.add(trial)
        self.probes.append(probe)
        self._mirror(lambda trials: trials.add(trial))

    def finish(self, probe: Probe) -> None:
        with self._writing():
            self._trials.finish(probe)
        self.probes[probe.number] = probe
        self._mirror(lambda trials: trials.finish(probe))

    def _take_lock(self) -> None:
        is_new = self._read_setup() is None
        try:
            if is_new and not self._lock_path.exists():
                self._refuse_strangers_files()
            created = not self.folder.exists()
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock = StudyLock(self._lock_path)
        except OSError as error:
            why = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"Cannot write to the study folder {self.folder}: {why}.") from None
        self._live = True
        self._cleanup.callback(self._remove_if_unused, created)
        self._cleanup.callback(self._lock.release)
        self._cleanup.callback(self._reserve.spend)

    def _refuse_strangers_files(self) -> None:
        for path in (self.preset_path, self.report_path, self.journal_path, self.probe_folder(0).parent):
            if path.exists():
                raise InputError(
                    f"{self.folder} is not a study, and a search would overwrite its {path.name}. "
                    "Choose another --study."
                )

    def _remove_if_unused(self, created: bool) -> None:
        with contextlib.suppress(OSError):
            if not self._setup_path.exists() and not self.journal_path.stat().st_size:
                self.journal_path.unlink()
                self._lock_path.unlink()
                if created:
                    self.folder.rmdir()

    def _recover(self) -> None:
        self.setup = self._read_setup()
        with self._writing():
            self._trials, self.probes = self._read_journal(Journal(self.journal_path, self._reserve))
        for trial, probe in zip(self._trials.frozen(), self.probes, strict=True):
            if not trial.state.is_finished():
                self.finish(abandoned(probe))
                self.clear_after(probe.number)
        for unfinished in self.folder.glob("prepared/*.tmp"):
            local.remove(str(unfinished))

    def _connect(self, url: str, must_restore: bool) -> None:
        from autotune.study.database import Database, same_launch  # SQLAlchemy is slow to import

        database = Database(url, self.folder)
        self._cleanup.callback(database.close)
        if self.setup is None and (stored := database.stored(required=must_restore)):
            setup, trials = stored
            # The setup is written last, so a restore that was cut short goes on here.
            if len(self.probes) <= len(trials) and all(map(same_launch, trials, self._trials.frozen())):
                with self._writing():
                    for trial in trials[len(self.probes) :]:
                        self._trials.add(trial)
                files.write_text(self._setup_path, setup)
                self._recover()
        whole, _ = self._read_journal(JournalFileBackend(str(self.journal_path)))
        self._enqueued_in_database = database.mirror(whole.frozen())
        self._database = database
        self._mirror_setup()

    def _mirror_setup(self) -> None:
        if setup := self.setup:
            self._mirror(lambda trials: trials.set_attribute("setup", _text_of(setup)))
            self._mirror(lambda trials: trials.name_metric(setup.request.objective))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        self._lock.check()
        try:
            yield
        except OSError as error:
            raise AutotuneError(
                f"Cannot write to {self.folder}: {error.strerror}. The finished probes are kept: "
                "once that is put right, run the same command to continue."
            ) from None

    def _mirror(self, change: Callable[[Trials], None]) -> None:
        """Make a change in the database too.

        A lost database raises an error once and is then left alone, so that the running probes still reach
        the journal.
        """
        database, self._database = self._database, None
        if database:
            with database.writing() as trials:
                change(trials)
            self._database = database


def _text_of(setup: Setup) -> str:
    data = {_CALIBRATION_KEY if k == "calibration" else k: v for k, v in dataclasses.asdict(setup).items()}
    return json.dumps({"format": NEWEST, **data}, indent=1) + "\n"


def _fault(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or 'a record'}: {first['msg']}"
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)
