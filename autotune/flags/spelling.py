"""Telling a misspelt variable from one of the user's own."""

from functools import cache

from autotune.flags.catalogue import catalogue, other_names


def meant_by(name: str) -> str | None:
    """The library's variable of which `name` is a misspelling."""
    flags, upper = catalogue().flags, name.upper()
    if name in flags or name in other_names() or not 8 < len(name) < 80:
        return None
    if name.startswith("NCCL_") and f"TORCH_{name}" in flags:
        return f"TORCH_{name}"
    letters, words = _letters(upper), sorted(upper.split("_"))
    # A slip changes at most two of a name's letters, which rules most names out cheaply.
    near = [known for known, theirs in _names() if (letters ^ theirs).bit_count() <= 4]
    described = [known for known in near if known in flags]
    # Under another prefix, two slips make a different name: MY_NUM_THREADS is not OMP_NUM_THREADS.
    kin = [known for known in near if known.split("_")[0] == upper.split("_")[0] and len(known) > 12]
    matches = [
        *(known for known in described if sorted(known.upper().split("_")) == words),
        *(known for known in (*described, *kin) if _within(upper, known.upper(), 1)),
        *(known for known in kin if known in flags and _within(upper, known.upper(), 2)),
    ]
    return matches[0] if matches else None


@cache
def _names() -> list[tuple[str, int]]:
    described = [flag.name for flag in catalogue().flags.values() if flag.kind == "variable"]
    return [(name, _letters(name.upper())) for name in (*described, *sorted(other_names()))]


def _letters(name: str) -> int:
    return sum({1 << ord(character) % 128 for character in name})


def _within(a: str, b: str, slips: int) -> bool:
    """Whether so many insertions, deletions, replacements or swaps turn `a` into `b`."""
    if a == b or not slips or abs(len(a) - len(b)) > slips:
        return a == b
    same = next(
        (index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )
    a, b = a[same:], b[same:]
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:]), *([(a[2:], b[2:])] if a[:2] == b[:2][::-1] else [])]
    return any(_within(x, y, slips - 1) for x, y in rests)
