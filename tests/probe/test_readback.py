import os
import subprocess

import pytest

from autotune.probe.readback import library_values, observations

NCCL = "3: node:12:34 [0] NCCL INFO "


@pytest.mark.parametrize(
    ("line", "values"),
    [
        (f"{NCCL}NCCL_MIN_CTAS set by environment to 32.", {"NCCL_MIN_CTAS": "32"}),
        (f"{NCCL}NCCL_ALGO set by environment to ring;allreduce:tree", {"NCCL_ALGO": "ring;allreduce:tree"}),
        ("[DEBUG] Disabling FusedAttention due to NVTE_FUSED_ATTN=0", {"NVTE_FUSED_ATTN": "0"}),
        ("export NCCL_MIN_CTAS=32", {}),
    ],
)
def test_values(line, values):
    assert library_values(line) == values


def test_the_real_loaders_complaint(require):
    done = subprocess.run(
        [require("ldd"), "--version"], env=os.environ | {"LD_PRELOAD": "no.so"}, capture_output=True
    )
    assert library_values(done.stderr.decode().splitlines()[0]) == {"LD_PRELOAD": None}


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        ("Using network Socket", {"network": "socket"}),
        ("Using network IBext_v8", {"network": "ib"}),
        ("Using network AWS Libfabric", {"network": "efa"}),
        ("NVLS multicast support is available on dev 0", {"nvlink": "true"}),
        ("NVLS multicast support is not available on dev 0", {}),
    ],
)
def test_observations(text, facts):
    assert observations(NCCL + text) == facts
