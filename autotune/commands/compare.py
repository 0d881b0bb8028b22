"""Two studies or presets, as rows to read side by side."""

import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from autotune.masking import mask, mask_command
from autotune.presets.load import load_preset
from autotune.records import units
from autotune.records.config import Settings
from autotune.records.history import counted, gpu_hours
from autotune.records.preset import Evidence, Preset, Ratio
from autotune.report.words import gain_text
from autotune.study.store import Study

Row = tuple[str, str, str]
_STACK = (
    "device",
    "gpu",
    "nodes",
    "gpus_per_node",
    "ranks",
    "python",
    "torch",
    "cuda",
    "cudnn",
    "nccl",
    "te",
)


def comparison(first: Path, second: Path) -> tuple[list[list[Row]], list[str]]:
    """Return the rows on the result, the job, the stack and the settings, and remarks on reading them."""
    sides = [_read(first), _read(second)]
    described = (
        (_result(preset, state), _job(preset), _stack(preset), dict(_settings(preset.settings)))
        for preset, state in sides
    )
    sections = [_rows(a, b) for a, b in zip(*described, strict=True)]
    remarks = []
    if all(preset.evidence and preset.evidence.speedup for preset, _ in sides):
        remarks.append(
            "Each gain is over that side's own baseline, so the two do not rank the presets. "
            "For that, run `autotune verify` with each on one job."
        )
    return sections, remarks


def _read(path: Path) -> tuple[Preset, str]:
    """Return a preset and its verdict. A study without one gives what is known of it, and its state."""
    if not (path / "study.json").is_file():
        preset = load_preset(path)
        return preset, preset.verdict or "not measured"
    study = Study.open(path)
    if study.has_final_preset:
        return _read(study.preset_path)
    setup, probes = study.setup, study.probes
    assert setup is not None
    spent = Evidence(
        objective=setup.request.objective, probes=len(counted(probes)), gpu_hours=gpu_hours(probes)
    )
    stack = asdict(setup.calibration.stack if setup.calibration else setup.machine)
    preset = Preset(Settings(), evidence=spent, workload=asdict(setup.workload), stack=stack)
    return preset, f"none yet ({study.state})"


def _rows(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[Row]:
    names = [name for name in {**first, **second} if (first.get(name), second.get(name)) != (None, None)]
    a, b = ({name: mask(str(v)) for name, v in side.items() if v is not None} for side in (first, second))
    return [(name, a.get(name, "-"), b.get(name, "-")) for name in names]


def _result(preset: Preset, verdict: str) -> dict[str, Any]:
    if not (evidence := preset.evidence):
        return {"verdict": verdict}
    gain = None
    if evidence.speedup:
        figure, span = gain_text(Ratio(evidence.speedup, evidence.interval), evidence.objective)
        gain = f"{figure} ({span or 'no interval'})"
    return {
        "verdict": verdict,
        "objective": evidence.objective,
        "gain": gain,
        "MFU": f"{evidence.mfu[-1]:.1%}" if evidence.mfu else None,
        "probes": evidence.probes,
        "GPU-hours": f"{evidence.gpu_hours:,.2f}" if evidence.gpu_hours else None,
    }


def _job(preset: Preset) -> dict[str, Any]:
    workload = preset.workload
    command = shlex.join(mask_command([str(word) for word in workload.get("command") or ()]))
    return {
        "workload": workload.get("model") or command or None,
        "trainer": units.assignments(workload.get("trainer") or {}) or None,
        "global batch": preset.requires.get("global_batch"),
        "proxy": "yes" if workload.get("proxy") else None,
    }


def _stack(preset: Preset) -> dict[str, Any]:
    return {name: preset.stack.get(name) for name in _STACK}


def _settings(settings: Settings) -> Iterator[tuple[str, str]]:
    """Yield each setting's name and value. A kind that has no form of its own here is still shown."""
    fields = asdict(settings)
    for name, value in fields.pop("env").items():
        yield name, mask_command([f"{name}={value}"])[0].partition("=")[2] or '""'
    yield from ((name, "unset") for name in fields.pop("unset"))
    for file, keys in fields.pop("files", {}).items():
        yield from ((f"{file}: {key}", json.dumps(value)) for key, value in keys.items())
    for kind, found in fields.items():
        if isinstance(found, dict):
            yield from ((f"{kind}.{key}", str(value)) for key, value in found.items())
        elif found:
            yield kind, shlex.join(mask_command(found))
