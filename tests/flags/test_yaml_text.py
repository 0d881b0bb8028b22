import contextlib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from autotune.errors import InputError
from autotune.flags.yaml_text import parse_yaml


def test_scalars_stay_as_typed_and_know_their_lines():
    table = parse_yaml("# note\non: [on, 010, 1e-3, 1:30, '', 'null', null, ~]\nno:\nb: !=1\n", "f")
    assert table == {"on": ["on", "010", "1e-3", "1:30", "", "null", None, None], "no": None, "b": "!=1"}
    assert [key.line for key in table] == [2, 3, 4]


def test_own_entries_beat_merged_ones():
    table = parse_yaml("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}", "f")
    assert table["b"] == {"x": "1", "y": "3"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "f, line 3: a is already given on line 1"),
        ("a: [1, 2\nb: 3\nc: 4", "f, line 1: not valid YAML.*Close each bracket"),
        ("a:\n\tb: 1", "f, line 2: .*not tabs"),
        ("a: 1\nb:2\nc: 3", "f, line 2: .*space after the colon"),
        ("a: 1\nb: \x01", "f, line 2: YAML cannot hold"),
        ("a: 1\n---\nb: 2", "f, line 3: a second YAML document"),
        ("a: &a [*a]", "refers to no anchor"),
        ("[" * 60, "nested deeper"),
    ],
)
def test_mistakes_are_placed_and_explained(text, message):
    with pytest.raises(InputError, match=message):
        parse_yaml(text, "f")


def test_aliases_cannot_expand_past_the_limit():
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]" for n in range(1, 30)]
    with pytest.raises(InputError, match="limit of 1 MB"):
        parse_yaml("\n".join(["k0: &k0 []", *levels]), "f")


@given(st.dictionaries(st.text("ab_", min_size=1), st.lists(st.text()), min_size=1))
def test_any_text_that_was_dumped_comes_back(data):
    assert parse_yaml(yaml.safe_dump(data), "f") == data


@given(st.text("a1 :-[]{},&*!|>'\"#?%<\n\t"))
def test_nothing_but_an_input_error_escapes(text):
    with contextlib.suppress(InputError):
        assert isinstance(parse_yaml(text, "f"), str | list | dict | None)
