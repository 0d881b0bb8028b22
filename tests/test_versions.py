import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autotune.versions import compare, is_older, release


@pytest.mark.parametrize(
    ("version", "bound", "order"),
    [
        ("2.8.0a0+5228986c39.nv25.06", "2.8", 0),
        ("2.10.0", "2.9", 1),
        ("2.27.3-1+cuda12.9", "2.27.5", -1),
        ("9", "9.0", 0),
        ("v0.2.1\n", "0.2", 0),
        ("unknown", "2.8", None),
        (None, "2.8", None),
    ],
)
def test_a_version_is_compared_as_far_as_the_bound_goes(version, bound, order):
    assert (compare(version, bound), is_older(version, bound)) == (order, order == -1)


@settings(derandomize=True)
@given(st.lists(st.integers(0, 999), min_size=1, max_size=4), st.sampled_from(["", "a0", ".dev1", "+cu128"]))
def test_a_suffix_does_not_change_the_release(numbers, suffix):
    assert release(".".join(map(str, numbers)) + suffix) == tuple(numbers)
