import itertools
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from autotune.flags.catalogue import catalogue, other_names, value_problem
from autotune.flags.conditions import STACK_NAMES
from autotune.flags.experts import STEPS
from autotune.flags.load import load_space
from autotune.flags.narrow import narrow
from autotune.flags.spelling import meant_by
from autotune.flags.stacks import fact_problem
from autotune.records.stack import Stack

ROOT = Path(__file__).parents[2]
CONF = "PYTORCH_CUDA_ALLOC_CONF"


def test_every_flag_is_described_and_sourced():
    for flag in catalogue().flags.values():
        assert flag.description.endswith(".") and flag.source, flag.name
        assert flag.values or flag.status != "searched" or flag.name == "LD_PRELOAD"


def test_conditions_name_only_what_exists():
    space = catalogue()
    conditions = [
        *(condition for rule in space.rules() for condition in (rule.premise, rule.demand)),
        *(condition for flag in space.flags.values() for condition in (flag.when, flag.promising)),
        *(need.when for flag in space.flags.values() for need in flag.needs),
        *(when for expert in space.experts for when, _ in expert.clauses),
    ]
    for condition in filter(None, conditions):
        assert set(condition.names) <= {*space.flags, *STACK_NAMES}
        assert not any(fact_problem(name, value) for name, value in condition.literals if value)
    assert {name for rule in space.constraints for name in rule.inert} <= set(space.flags)
    assert {rule.id for rule in space.constraints} >= {f"C{number}" for number in range(1, 21)}


def test_expert_presets_set_only_values_that_a_search_can_try():
    for expert in catalogue().experts:
        for name, value in (item for _, config in expert.clauses for item in config.items()):
            flag = catalogue().flags[name]
            assert value in (*flag.values, flag.default, *(STEPS if flag.ordered else ())), (
                expert.name,
                name,
            )


@pytest.fixture
def torch_parser():
    import torch

    if not hasattr(torch._C, "_accelerator_setAllocatorSettings"):
        pytest.skip("this torch has no device-neutral parser")
    yield torch._C._accelerator_setAllocatorSettings
    torch._C._accelerator_setAllocatorSettings("")


def test_torch_takes_every_allocator_value_alone_and_in_pairs(torch_parser):
    import torch

    space = load_space(["allocator"])
    stack = Stack(
        device="cuda", torch=torch.__version__, facts={"pinned_memory": "true", "cuda_graphs": "true"}
    )
    capped = {CONF: "per_process_memory_fraction:0.9"}
    domain = narrow(space, stack, inherited=capped, calibration=None, command=[]).domain
    changes = [(d.name, value) for d in domain.dimensions for value in d.values if value != d.baseline]
    keys = [flag for flag in space.flags.values() if flag.kind == "key" and not flag.why_dead(vars(stack))]
    singles = [{flag.name: value} for flag in keys for value in (*flag.values, flag.default) if value]
    groups = [dict(group) for size in (2, 3) for group in itertools.combinations(changes, size)]
    configs = singles + list(filter(domain.allows, groups))
    assert {name for config in configs for name in config} >= {flag.name for flag in keys if flag.values}
    for config in configs:
        text = space.settings(config, capped).env[CONF]
        # The backend is fixed once a CUDA build is loaded, and settings outlive a call.
        if "backend" not in text or not torch.cuda.is_available():
            torch_parser("large_segment_size_mb:20")
            torch_parser(text)


@pytest.mark.parametrize(
    "text",
    [
        "expandable_segments:true",
        "expandable_segments=True",
        "max_split_size_mb:10",
        "max_split_size_mb:big",
        "garbage_collection_threshold:1.0",
        "roundup_power2_divisions:3",
        "roundup_power2_divisions:[256:3]",
    ],
)
def test_what_torch_rejects_is_rejected(torch_parser, text):
    with pytest.raises((RuntimeError, ValueError, IndexError)):
        torch_parser(text)
    assert value_problem(CONF, text)


def test_a_bracketed_list_passes_both_parsers(torch_parser):
    text = "roundup_power2_divisions:[256:1,512:2,>:4], max_split_size_mb: 512"
    torch_parser(text)
    assert value_problem(CONF, text) is None


def test_no_real_name_is_taken_for_a_misspelling():
    common = ["MKL_NUM_THREADS", "NCCL_VERSION", "CUDA_VISIBLE_DEVICES", "NCCL_DEBUG_SUBSYS", "PYTHONPATH"]
    assert not [name for name in (*common, *other_names(), *catalogue().flags) if meant_by(name)]


def test_the_examples_in_the_manual_load(space_of):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "spaces.md").read_text(), re.DOTALL)
    spaces = [space_of(block) for block in blocks if "flags:" in block]
    assert len(spaces) >= 3


def test_the_flags_command_lists_and_explains(cli):
    entries = {entry["name"]: entry for entry in json.loads(cli("flags", "--json").stdout)}
    assert entries["NCCL_MIN_CTAS"]["values"] == ["8", "16", "32"]
    assert entries["LORA_A2A"]["status"] == "dead"
    assert all(name in listing for listing in [cli("flags").stdout] for name in entries)
    assert "Default     False" in cli("flags", "expandable_segments").stdout
    assert "Did you mean NCCL_MIN_CTAS?" in cli("flags", "NCCL_MIN_CTA", code=2).stderr


def test_the_catalogue_check_reports_lost_and_new_names(tmp_path):
    names = [flag.name for flag in catalogue().flags.values() if flag.part == "nccl"]
    names = [name for name in names if name not in ("NCCL_MIN_CTAS", "NCCL_CTA_POLICY")]
    wheel = tmp_path / "nvidia_nccl_cu13-2.26.2-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("lib/libnccl.so.2", "\0".join(["", *names, "NCCL_MIN_CTAS_V2", "NCCL_IB_SL", ""]))
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/check_catalogue.py", wheel], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stdout.splitlines()[1:] == ["  gone: NCCL_MIN_CTAS", "  new: NCCL_MIN_CTAS_V2"]
