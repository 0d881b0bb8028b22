"""Recognising the framework that a command trains with, and making the command safe to probe."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from autotune.errors import InputError, suggest
from autotune.probe.frameworks.base import Edits, Framework, config_in
from autotune.probe.frameworks.recognition import (
    CERTAIN,
    KNOWN,
    Match,
    agreed_facts,
    best_match,
    calls_of,
    trainers_among,
)
from autotune.probe.submitters import refuse_submitters
from autotune.records.stack import Stack
from autotune.records.study import Workload
from autotune.shell.commands import Call, calls_in
from autotune.shell.placeholders import doubt_about_args
from autotune.shell.scanner import SCRIPT_SUFFIXES, script_indices

_HANDS_ON = re.compile(r"\$\{?@")


def prepare(command: Sequence[str], framework: str | None) -> Workload:
    """The user's command as probes run it. `framework` may be "none" to leave it as it is."""
    given = _known(framework)
    calls = calls_in(command)
    refuse_submitters(calls)
    if given == "none":
        return Workload(tuple(command), facts={"framework": "none"})

    match = best_match(calls, given)
    is_sure = match is not None and match.evidence == CERTAIN
    script, inside = _inside_script([] if is_sure else calls, given)
    if script and given:
        match = Match(0, inside[0].framework, script)
    elif script and (match is None or _obstacle(match.call, match.evidence)):
        return _as_it_is(command, script, inside)
    if match is None:
        doubt = doubt_about_args(command) if script_indices(command) else None
        return Workload(tuple(command), notes=(*_notes_on_unknown(calls), *filter(None, [doubt])))
    evidence, known, call = match
    if not (evidence or script):
        call = next((call for call in reversed(calls) if call.may_train), call)

    # A name given by the user settles it, unless the script is seen to set up the framework by itself.
    certain = evidence == CERTAIN or bool(given and not re.search(known.user, call.source))
    obstacle = _obstacle(call, evidence)
    said = {"framework": known.fact} | ({} if obstacle else known.facts(call))
    guessed = agreed_facts([each for each in inside if each.framework is known])
    job = Workload(
        tuple(command), facts=guessed | said, guessed=tuple(name for name in guessed if name not in said)
    )
    if obstacle:
        return replace(job, notes=(f"autotune cannot reach the arguments {obstacle}. {_by_hand(known)}",))

    edits, words = Edits(call, certain), call.words
    known.override(edits)
    notes = edits.notes()
    if not certain or known.name == "deepspeed":
        notes = [note for note in notes if note.startswith("A probe")]
        notes.append(
            f"The script may not take {known.title}'s options, so none were added. {_by_hand(known)}"
        )
    if call.words == words:
        return replace(job, notes=tuple(notes))
    call.keep_place_for_args()
    return replace(job, command=call.command(), notes=tuple(notes))


def _inside_script(calls: Sequence[Call], given: str | None) -> tuple[Call | None, list[Match]]:
    """Return the last call of a shell script that starts a known trainer, with the trainer's commands."""
    scripts = (call for call in reversed(calls) if (call.script or "").endswith(SCRIPT_SUFFIXES))
    return next(
        ((call, found) for call in scripts if (found := trainers_among(calls_of(call.source), given))),
        (None, []),
    )


def _as_it_is(command: Sequence[str], script: Call, found: Sequence[Match]) -> Workload:
    """Return the workload of a script whose text tells the framework. No edit rests on that alone."""
    known, facts = found[0].framework, agreed_facts(found)
    note = (
        f"autotune cannot reach the arguments inside {script.script}, which runs {known.title}. So probes "
        "save as the job does, into a copy."
    )
    if found[0].evidence == CERTAIN:
        first = "" if _HANDS_ON.search(script.source) else 'end its command with "$@" and '
        note += f" To change that, {first}give --framework {known.name}."
    return Workload(tuple(command), notes=(note,), facts=facts, guessed=tuple(facts))


def logging_hint(framework: str | None) -> str:
    """A sentence on what to change when a job logs too few steps."""
    if known := KNOWN.get(framework or ""):
        return f"To make {known.title} log every step, set {known.logging}."
    return (
        "Make the job log every step (Megatron: --log-interval 1; torchtitan: --metrics.log_freq 1; Hugging "
        "Face: --logging_steps 1), or print each step's seconds and give --step-regex."
    )


def work_in_arguments(
    framework: str | None, command: Sequence[str], stack: Stack | None = None
) -> tuple[int | None, int | None]:
    """Return the samples of a step and their length, each if a framework's arguments give it."""
    if not (known := KNOWN.get(framework or "")) or not known.batch_options:
        return None, None
    calls = calls_in(command)

    def given(option: str) -> int | None:
        values = (call.get(option) or "" for call in reversed(calls))
        return next((int(value) for value in values if value.isdecimal()), None)

    ranks = 1 if known.batch_is_global or not stack else stack.ranks or 1
    samples = math.prod(given(option) or default or 0 for option, default in known.batch_options)
    return samples * ranks or None, given(known.length_option)


def _known(framework: str | None) -> str | None:
    if framework is None:
        return None
    name = framework.strip().lower().replace("_", "-")
    name = next((kind.name for kind in KNOWN.values() if name in kind.aliases), name)
    if name not in (valid := [*KNOWN, "none"]):
        raise InputError(f"Unknown framework '{framework}'.{suggest(name, valid)}")
    return name


def _obstacle(call: Call, evidence: int) -> str | None:
    script, words = call.script, call.words
    if call.wraps_script:
        return "inside a nested, quoted command"
    if script is None:
        return None
    if script.endswith(".py"):
        only_config = re.fullmatch(r"\S+\.(?:json|ya?ml)", " ".join(words[words.index(script) + 1 :]))
        return f"in {words[-1]}" if only_config else None
    # A shell script passes them on if it ends its command with "$@", or is given a place for them.
    passes_on = evidence == CERTAIN or "{args}" in words or _HANDS_ON.search(call.source)
    return None if passes_on else f"inside {script}"


def _by_hand(known: Framework) -> str:
    return f"Make sure that probes run with {known.safe}." if known.safe else ""


def _notes_on_unknown(calls: Sequence[Call]) -> tuple[str, ...]:
    if any(config_in(call)(key) for call in calls for key in ("output_dir", "save_steps", "save_strategy")):
        return ("This trainer is not known, so probes evaluate and save as its config says, into a copy.",)
    scripts = [call.script for call in calls if call.script]
    if not scripts or scripts[-1].endswith(".py") or any(_HANDS_ON.search(call.source) for call in calls):
        return ()
    hidden = f"autotune cannot reach the arguments inside {scripts[-1]}"
    return (f"{hidden}, so probes save as the job does, into a copy.",)
