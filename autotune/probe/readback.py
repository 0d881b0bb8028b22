"""What libraries print about the settings that they really got, and about the hardware that they found."""

import re

_NCCL_VALUE = re.compile(r"\b(NCCL_\w+) set by environment to (.*)")
_TE_DISABLED = re.compile(r"Disabling [\w ]{1,60} due to (NVTE_\w+)=(\w+)\s*$")
_NOT_PRELOADED = "from LD_PRELOAD cannot be preloaded"
_NETWORK = re.compile(r"NCCL INFO Using network (.+)")
_NETWORKS = {"socket": "socket", "ib": "ib", "libfabric": "efa"}


def library_values(line: str) -> dict[str, str | None]:
    """Variables with the value that a library read, or None for one that it could not use.

    NCCL prints an integer as it parsed it, so `0x10` comes back as `16`.
    """
    if "set by environment to" in line and (match := _NCCL_VALUE.search(line)):
        value = match[2].strip()
        return {match[1]: value[:-1] if re.fullmatch(r"-?\d+\.", value) else value}
    if "due to NVTE_" in line and (match := _TE_DISABLED.search(line)):
        return {match[1]: match[2]}
    return {"LD_PRELOAD": None} if _NOT_PRELOADED in line else {}


def observations(line: str) -> dict[str, str]:
    """Facts about the job, by the names of `FACTS`."""
    if "NCCL INFO" not in line:
        return {}
    if match := _NETWORK.search(line):
        name = match[1].lower()
        return next(
            ({"network": kind} for word, kind in _NETWORKS.items() if re.search(rf"\b{word}", name)), {}
        )
    if "NVLS multicast support is available" in line or re.search(r"type NV[LB]/", line):
        return {"nvlink": "true"}
    return {}
