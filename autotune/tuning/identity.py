"""Whether a search is the one that a study began."""

import hashlib
import os
import re
import shlex
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

from autotune.files import MAX_BYTES
from autotune.masking import mask_command
from autotune.options import OPTIONS
from autotune.probe.machine import stack_differences
from autotune.records.study import Request, Setup, Workload
from autotune.shell.scanner import SCRIPT_SUFFIXES

_WHERE = re.compile(
    r"(?<!\S)(-w|-H|--(?:master[-_](?:addr|port)|main[-_]process[-_](?:ip|port)|rdzv[-_](?:id|endpoint)"
    r"|nodelist|jobid|hosts?)|MASTER_(?:ADDR|PORT))[ =]\S+"
)
_SCRIPT_SUFFIXES = (*SCRIPT_SUFFIXES, ".py", ".yaml", ".yml", ".toml", ".json")


def place() -> dict[str, str]:
    found = {"host": socket.gethostname(), "job": os.environ.get("SLURM_JOB_ID")}
    return {name: value for name, value in found.items() if value}


def default_folder(request: Request) -> Path:
    """Return the folder of a search that names none. It is the same on another node and in another job."""
    if request.model:
        model = Path(request.model)
        name = model.resolve().parent.name if model.name == "config.json" else model.name
    else:
        scripts = [word for word in request.command if word.endswith((".py", ".sh")) and " " not in word]
        text = _anywhere(mask_command(request.command), {v: "" for v in place().values() if len(v) > 3})
        name = f"{Path((scripts or request.command)[0]).stem}-{_digest(os.fsencode(text))[:6]}"
    suffix = "" if request.objective == "step-time" else f"-{request.objective}"
    return Path("studies", re.sub(r"[^\w.-]", "_", name) + suffix)


def digests(paths: Sequence[str], folder: str) -> dict[str, str]:
    files = {path: Path(folder, path) for path in paths if os.path.isfile(os.path.join(folder, path))}
    return {
        path: _digest(file.read_bytes())
        for path, file in files.items()
        if file.stat().st_size <= MAX_BYTES and os.access(file, os.R_OK)
    }


def scripts_in(command: Sequence[str]) -> list[str]:
    return [word for word in command if word.endswith(_SCRIPT_SUFFIXES)]


def differences(old: Setup, new: Setup) -> Iterator[str]:
    """Yield each way in which the workload or the stack has changed."""
    before, now = mask_command(old.request.command), new.request.command  # an older release masked less
    moved = {old.place[name]: new.place[name] for name in old.place.keys() & new.place.keys()}
    if _anywhere(now, {}) not in (_anywhere(before, {}), _anywhere(before, moved)):
        yield f"the command was `{shlex.join(before)}` and is now `{shlex.join(now)}`"
    for name in (name for name, option in OPTIONS.items() if option.measures):
        if (was := getattr(old.request, name)) != (value := getattr(new.request, name)):
            yield f"--{name.replace('_', '-')} was {_shown(was)} and is now {_shown(value)}"
    model = new.request.model
    if (
        model
        and model == old.request.model
        and os.path.exists(model)
        and _model(old.workload) != _model(new.workload)
    ):
        yield f"the model in {model} has changed"
    for file in dict.fromkeys(flag["file"] for flag in old.space.get("flags", ()) if flag.get("file")):
        if old.digests.get(file) != new.digests.get(file):
            yield f"{file}, whose keys it searches, has changed"
    yield from stack_differences(asdict(old.machine), asdict(new.machine))
    if old.machine.device and new.machine.device and bool(old.machine.te) != bool(new.machine.te):
        yield f"Transformer Engine was {'removed' if old.machine.te else 'installed'}"
    for name in sorted(old.inherited.keys() | new.inherited.keys()):
        if (was := old.inherited.get(name)) != (value := new.inherited.get(name)):
            yield f"the inherited {name} was {_shown(was)} and is now {_shown(value)}"


def _model(workload: Workload) -> tuple[object, ...]:
    """Return the built-in trainer's model without its layout, whose defaults differ between releases."""
    return workload.notes[:1], dict(pairwise(workload.command)).get("--shape")


def _anywhere(command: Sequence[str], renamed: Mapping[str, str]) -> str:
    text = _WHERE.sub(r"\1", " ".join(command))
    for old, new in renamed.items():
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(old)}(?![A-Za-z0-9])", new.replace("\\", r"\\"), text)
    return text


def _shown(value: object) -> str:
    return "unset" if value in (None, (), {}) else repr(value)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
