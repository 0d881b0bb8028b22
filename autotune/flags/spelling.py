"""Telling a misspelt variable from one of the user's own."""

from functools import cache

from rapidfuzz.distance import OSA

from autotune.flags.catalogue import catalogue, other_names


def meant_by(name: str) -> str | None:
    """Return the library's variable of which `name` is a misspelling, or None.

    A slip is a letter that is added, dropped, replaced, or swapped with the next.
    """
    flags, upper = catalogue().flags, name.upper()
    if name in flags or name in other_names() or not 8 < len(name) < 80:
        return None
    if name.startswith("NCCL_") and f"TORCH_{name}" in flags:
        return f"TORCH_{name}"
    words = sorted(upper.split("_"))
    near = [known for known in _names() if abs(len(known) - len(name)) <= 2]
    described = [known for known in near if known in flags]
    # Under another prefix, two slips make a different name: MY_NUM_THREADS is not OMP_NUM_THREADS.
    kin = [known for known in near if known.split("_")[0] == upper.split("_")[0] and len(known) > 12]
    matches = [
        *(known for known in described if sorted(known.upper().split("_")) == words),
        *(known for known in (*described, *kin) if OSA.distance(upper, known.upper()) <= 1),
        *(known for known in kin if known in flags and OSA.distance(upper, known.upper()) <= 2),
    ]
    return matches[0] if matches else None


@cache
def _names() -> list[str]:
    described = [flag.name for flag in catalogue().flags.values() if flag.variable == flag.name]
    return [*described, *sorted(other_names())]
