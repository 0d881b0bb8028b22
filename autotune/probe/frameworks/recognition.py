"""Telling which framework a call trains with, also inside a shell script."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from autotune.probe.frameworks.axolotl import Axolotl
from autotune.probe.frameworks.base import Framework
from autotune.probe.frameworks.deepspeed import DeepSpeed
from autotune.probe.frameworks.hf_trainer import HfTrainer
from autotune.probe.frameworks.lightning import Lightning
from autotune.probe.frameworks.litgpt import Litgpt
from autotune.probe.frameworks.llama_factory import LlamaFactory
from autotune.probe.frameworks.megatron import Megatron
from autotune.probe.frameworks.megatron_bridge import MegatronBridge
from autotune.probe.frameworks.megatron_deepspeed import MegatronDeepSpeed
from autotune.probe.frameworks.nccl_tests import NcclTests
from autotune.probe.frameworks.nemo import Nemo
from autotune.probe.frameworks.swift_megatron import SwiftMegatron
from autotune.probe.frameworks.torchtitan import Torchtitan
from autotune.shell.commands import Call
from autotune.shell.scanner import Word
from autotune.shell.trainers import trainer_commands

# The first that matches wins, so a framework comes before those that it is built on.
_ALL = (
    *(MegatronBridge, Nemo, SwiftMegatron, MegatronDeepSpeed, Megatron, Torchtitan, Litgpt),
    *(LlamaFactory, Axolotl, HfTrainer, Lightning, NcclTests, DeepSpeed),
)
KNOWN = {kind.name: kind() for kind in _ALL}
CERTAIN = 3
_MOST_COMMANDS, _MOST_WORDS = 50, 2000


class Match(NamedTuple):
    evidence: int
    """How sure it is, from 0 for no sign of the framework to `CERTAIN`."""
    framework: Framework
    call: Call


def best_match(calls: Sequence[Call], given: str | None = None) -> Match | None:
    """Return the call that is surest to train with a framework: with the `given` one, if there is one."""
    kinds = [known for known in KNOWN.values() if not given or known.fact == KNOWN[given].fact]
    matches = (Match(_evidence(known, call), known, call) for known in kinds for call in reversed(calls))
    least = CERTAIN if given else 1  # a relative takes other options, so only a sure one overrules the user
    named = (match for match in matches if match.evidence >= least or match.framework.name == given)
    return max(named, key=lambda match: match.evidence, default=None)


def call_of(words: Sequence[str]) -> Call:
    """Return the call of words from a script, in which a `$` marks what is not known."""
    return Call([Word(word, word if word.startswith("$") else "") for word in words[:_MOST_WORDS]])


def calls_of(script: str) -> list[Call]:
    """Return the commands with which a shell script may start its trainer."""
    return [call_of(command.words) for command in trainer_commands(script)[:_MOST_COMMANDS]]


def trainers_among(calls: Sequence[Call], given: str | None = None) -> list[Match]:
    """Return the calls that train with the framework of which there is the surest sign."""
    matches = [match for call in calls if (match := best_match([call], given)) and match.evidence]
    best = max(matches, key=lambda match: match.evidence, default=None)
    return [match for match in matches if best and match[:2] == best[:2]]


def agreed_facts(matches: Sequence[Match]) -> dict[str, str]:
    """Return the facts that hold whichever of these commands a script runs."""
    each = [match.framework.facts(match.call) | {"framework": match.framework.fact} for match in matches]
    return {name: fact for name, fact in [*each, {}][0].items() if all(x.get(name) == fact for x in each)}


def _evidence(known: Framework, call: Call) -> int:
    if call.words[0] in ("echo", "cd", "cp", "cat", "ls", "export", "test", "[", "pip", "tee", "mkdir"):
        return 0
    text, source = f" {' '.join(call.words)} ", call.source
    if re.search(known.takes_options, text) or re.search(known.parser, source):
        return CERTAIN
    if re.search(known.user, source):
        return 2
    return 1 if re.search(known.resembles, text) else 0
