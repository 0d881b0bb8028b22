from hypothesis import given
from hypothesis import strategies as st

from autotune.cli.screen import probe_lines
from autotune.cli.terminal import cropped, wrapped
from autotune.records.probe import Probe

WORDS = st.lists(
    st.sampled_from(["-27.1%", "[+1.0%,", "1,024.5 ms", "12 GPU-hours", "NCCL_BUFFSIZE=8388608", "start-up"]),
    min_size=1,
    max_size=40,
)


@given(WORDS, st.sampled_from([60, 80, 120]))
def test_a_line_breaks_only_between_words_and_never_before_a_unit(words, width):
    lines = wrapped("  Flags         " + " ".join(words), width).split("\n")
    assert all(len(line) <= width for line in lines)
    rests = [line[16:] for line in lines]
    assert " ".join(rests) == " ".join(words)
    assert not any(rest.startswith(("ms", "GPU-hours", "up")) for rest in rests)


@given(WORDS)
def test_a_cropped_line_ends_with_a_whole_word(words):
    shown = cropped(" ".join(words), 80)
    assert len(shown) <= 80
    assert shown.removesuffix(" ...") in {" ".join(words[:count]) for count in range(len(words) + 1)}


@given(st.lists(st.integers(1, 70), min_size=1, max_size=30), st.sampled_from([60, 80, 120]))
def test_a_probes_line_fits_and_counts_the_flags_that_it_leaves_out(lengths, width):
    flags = {f"{'F' * length}{n}": "on" for n, length in enumerate(lengths)}
    (line,) = probe_lines(Probe(7, "explore", flags, "ok", 1.5, step_time_s=1.5), 1.25, width)
    assert len(line) <= width and "1.500 s  -20.0%" in line
    assert line.count("=on") + int(line.partition(" +")[2].removesuffix(" more") or 0) == len(flags)


def test_a_command_stays_on_one_line():
    line = f"To settle it: autotune resume {'long/' * 20} --probes 40"
    assert wrapped(line, 80) == line


def test_accents_are_printed_whole_in_an_ascii_locale(cli, tmp_path):
    (tmp_path / "space.yaml").write_text("flags: {RUN_NAME: [café, tea]}", encoding="utf-8")
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = cli("search", "--dry-run", "--verbose", "--space", "space.yaml", "--", "true", env=ascii_locale)
    assert "café" in done.stdout
