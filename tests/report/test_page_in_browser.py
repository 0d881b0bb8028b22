from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright
from support.studies import KINDS, made_up_study, with_text

from autotune.records.forecast import Forecast
from autotune.report.page import render_html

MARKUP = "\"'></title></pre></svg><img src=x id=injected><script>document.title=1</script>`<i>`{{7*7}}&amp;"
# Parts of the page that stick out of it, scroll bar or not.
OVERFLOW = """[...document.querySelectorAll('main *')].filter(e => {
    const box = e.getBoundingClientRect();
    return box.width && (box.left < 0 || box.right > document.documentElement.clientWidth);
}).map(e => e.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def tab(require):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require("chromium"))
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a report from a file, and afterwards checks that it asked for nothing else."""
    path, noise = tmp_path / "report.html", []
    listeners = {
        "request": lambda sent: noise.append(sent.url),
        "console": lambda said: noise.append(said.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_report(study):
        path.write_text(render_html(*study), encoding="utf-8")
        tab.goto(path.as_uri())
        tab.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        return tab

    yield open_report
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert noise == [path.as_uri()]


@pytest.mark.parametrize(
    ("kind", "headline"),
    list(zip(KINDS, ("5.8% less", "Keep your", "not confirmed", "Still", "Stopped", "failed"), strict=True)),
)
def test_the_verdict_comes_first_and_the_page_fits(show, kind, headline):
    page = show(made_up_study(kind))
    assert headline in page.inner_text("h1")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 640})
        assert page.locator("h1").bounding_box()["y"] < 120
        assert page.evaluate(OVERFLOW) == []


def test_charts_draw_what_was_measured(show):
    page = show(made_up_study())

    def heights(marks):
        return page.eval_on_selector_all(marks, "all => all.map(e => e.getBoundingClientRect().y)")

    baselines, winners = heights("#confirmation .plot .baseline"), heights("#confirmation .plot .winner")
    assert len(baselines) == len(winners) == 4
    assert max(baselines) < min(winners)
    assert len(heights("#progress .plot .failed")) == 3
    assert [len(heights(f"#steps figure:nth-child({side}) .stall")) for side in (1, 2)] == [3, 0]
    assert "NCCL_BUFFSIZE=1073741824" in page.inner_text("#failures")
    assert "No library reads it." in page.inner_text("#dropped")
    assert "3.9% less step time\n2.8% to 4.9%" in page.inner_text("#flags")
    assert "61.00 GiB" in page.inner_text("#memory")


def test_layouts_are_drawn_where_they_were_measured_and_failures_where_they_were_predicted(show):
    setup, probes, preset = made_up_study()
    slow, failed, gib = probes[4].flags, probes[6].flags, 2**30
    name = "TP2 PP2 VPP4 DP16, micro-batch 2, sequence parallel, sharded optimizer, selective recomputation"
    layouts = (({}, 1.0, 32), (preset.flags, 0.9, 30), (slow, 1.1, 31), (failed, 0.8, 45))
    forecasts = tuple(Forecast(flags, name, step_s, size * gib) for flags, step_s, size in layouts)
    page = show((replace(setup, layout_count=40, forecasts=forecasts), probes, preset))
    assert "3 were launched (1 failed) and 37 were not" in page.inner_text("#layouts")
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 640})
        assert page.evaluate(OVERFLOW) == []

    def place(figure, mark):
        return page.locator(f"#layouts figure:nth-child({figure}) .plot {mark}").bounding_box()

    own, winner, failure, capacity = (place(1, f".{k}") for k in ("baseline", "winner", "failed", "zero"))
    assert winner["x"] < own["x"] < capacity["x"] < failure["x"]  # peaks are twice their predictions
    assert place(1, ".beyond")["y"] < own["y"] < winner["y"] < failure["y"]
    assert place(2, ".winner")["x"] < place(2, ".baseline")["x"]


def test_text_stays_text(show):
    text = MARKUP + "long" * 60
    page = show(with_text(text))
    assert page.locator("#injected, img, script, i").count() == 0
    assert page.inner_text("#flags code") == f"{text}={text}"
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate(OVERFLOW) == []
