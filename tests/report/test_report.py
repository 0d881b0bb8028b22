from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.studies import made_up_study, with_text
from support.studies_on_disk import write

from autotune.errors import InputError
from autotune.report import charts
from autotune.report.findings import Findings
from autotune.report.markdown import render_markdown
from autotune.report.page import render_html

both_formats = pytest.mark.parametrize("render", [render_html, render_markdown])


@both_formats
@pytest.mark.parametrize("secret", ["HF_TOKEN=hunter2pass", "postgresql://me:hunter2pass@db/x"])
def test_secrets_are_masked_everywhere(render, secret):
    setup, probes, preset = with_text(secret)
    setup = replace(setup, invocation=("autotune", "--api-key", "hunter2pass and more"))
    text = render(setup, probes, preset)
    assert "hunter2pass" not in text
    assert "and more" not in text


@both_formats
@pytest.mark.parametrize("count", [0, 1, 3, 27])
def test_a_study_cut_short_has_a_report(render, count):
    setup, probes, _ = made_up_study()
    assert "Stopped before a verdict" in render(replace(setup, state="interrupted"), probes[:count], None)


def test_launches_without_noise_or_steps_can_be_drawn():
    setup, probes, preset = made_up_study()
    same = [replace(probe, cost=0.5, steps_s=()) for probe in probes]
    assert "500.0 ms" in render_html(setup, same, preset)


@both_formats
def test_a_memory_gain_is_the_share_saved(render):
    setup, probes, preset = made_up_study()
    evidence = replace(preset.evidence, objective="memory", speedup=1.25, interval=(1.2, 1.3))
    text = render(setup, probes, replace(preset, evidence=evidence))
    assert "20.0% less peak memory" in text
    assert "\N{MINUS SIGN}23.1% to \N{MINUS SIGN}16.7%" in text


@both_formats
def test_a_proxy_on_cpu_is_called_so(render):
    setup, probes, preset = made_up_study()
    setup = replace(setup, calibration=None, machine=replace(setup.machine, device="cpu"))
    text = render(replace(setup, workload=replace(setup.workload, proxy=True)), probes, preset)
    assert "scaled-down proxy" in text
    assert "on CPU" in text


def test_only_the_last_round_confirms():
    setup, probes, preset = made_up_study()
    again = [replace(p, number=p.number + 100, round=1) for p in probes if p.pair in (0, 1)]
    pairs = Findings(replace(setup, round=1), probes + again, preset).pairs
    assert [pair.baseline.number for pair in pairs] == [126, 128]


def test_the_real_command_is_not_compared_with_the_cheaper_one():
    setup, probes, preset = made_up_study()
    cheaper = replace(setup, request=replace(setup.request, probe_args=("--small",)))
    slower = [replace(p, cost=p.cost * 8) if p.phase == "confirm" else p for p in probes]
    chart = charts.progress(Findings(cheaper, slower, preset))
    assert all("\N{MINUS SIGN}" in mark.title for mark in chart.marks if mark.kind == "winner")


def test_a_long_trace_is_thinned_without_losing_a_stall():
    setup, probes, preset = made_up_study()
    steps = tuple(9.0 if index == 12_345 else 1.0 for index in range(50_000))
    trace, _ = charts.traces(Findings(setup, [replace(p, steps_s=steps) for p in probes], preset))
    assert [mark.title for mark in trace.chart.marks] == ["Step 12346: 9.000 s"]
    assert trace.chart.lines[0][1].count(",") <= 600


def test_the_page_of_a_large_study_is_small():
    assert len(render_html(*made_up_study(explored=1000))) < 300_000


def structure(text):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    inline = {child.type for token in tokens for child in token.children or ()}
    return [token.type for token in tokens], inline - {"text", "code_inline"}


@settings(max_examples=60)
@given(st.text("a1 \n\r|`*_[]()<>!#-+=.~\\&", min_size=1).filter(lambda text: text.strip()))
@example("<img src=x> [a](b) ![a](b)\n\n# a\n```\n| a |")
@example("1. a")
@example("`a``b`")
def test_text_cannot_change_the_markdowns_structure(text):
    assert structure(render_markdown(*with_text(text))) == structure(render_markdown(*with_text("a")))


def test_the_command(said, tmp_path):
    write(tmp_path / "study", *made_up_study(explored=2))
    assert said("report", "study") == "study/report.html\n"
    assert "<h1>5.8% less step time</h1>" in (tmp_path / "study/report.html").read_text()
    said("report", "study", "-o", "short.md")
    assert said("report", "study", "--format", "markdown") == (tmp_path / "short.md").read_text()
    with pytest.raises(InputError, match="is not a study"):
        said("report", "nowhere")
