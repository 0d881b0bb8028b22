from hypothesis import given
from hypothesis import strategies as st

from autotune.probe.lines import MAX_LINE, LineSplitter


def split(*chunks):
    splitter = LineSplitter()
    return [line for chunk in chunks for line in splitter.feed(chunk)] + splitter.flush()


def test_line_ends_terminal_codes_and_bad_bytes():
    data = b"\x1b[38;2;180;60;0ma\x1b[0m\r\nb\x1b[A\rc\xff\n\n\x1b]0;title\x07d"
    assert split(data) == ["a", "b", "c\ufffd", "d"]


@given(st.lists(st.sampled_from([b"\n", b"\r", b"\x1b[31m", "█".encode(), b"\xe2", b"a"])), st.integers(1, 5))
def test_where_the_chunks_are_cut_makes_no_difference(parts, size):
    data = b"".join(parts)
    assert split(*(data[i : i + size] for i in range(0, len(data), size))) == split(data)


def test_an_endless_line_is_handed_on_as_it_comes_and_no_number_is_cut():
    splitter, chunk = LineSplitter(), b"1.2345 " * 10_000
    pieces = [piece for _ in range(20) for piece in splitter.feed(chunk)]
    assert len(splitter.flush()[0]) <= MAX_LINE
    assert max(map(len, pieces)) <= MAX_LINE
    assert {word for piece in pieces for word in piece.split()} == {"1.2345"}
    assert [len(piece) for piece in split(b"x" * (MAX_LINE + 1) + b"\n")] == [MAX_LINE, 1]
