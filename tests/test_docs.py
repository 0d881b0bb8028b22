import re

import pytest
from support.manual import ROOT

from autotune.flags.catalogue import PARTS
from autotune.flags.flag import LOSS_TOLERANCES

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md"), *(ROOT / "examples").rglob("*.md")]


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_page_that_the_code_names_exists():
    sources = [*(ROOT / "autotune").rglob("*.py"), *(ROOT / "autotune").rglob("*.j2")]
    sources += [*(ROOT / "search_spaces").rglob("*.yaml"), *(ROOT / "benchmarks").glob("*.py")]
    text = "\n".join(source.read_text() for source in sources)
    named = set(re.findall(r"(?:docs/|see )([\w-]+\.md)#?([\w-]*)", text))
    assert named
    for name, anchor in named:
        assert anchor in {"", *anchors(ROOT / "docs" / name)}, f"{name}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_the_catalogues_page_has_every_group_and_tolerance():
    page = (ROOT / "docs/flags.md").read_text()
    assert all(f"`{part}`" in page for part in PARTS)
    shown = {name: float(percent) / 100 for name, percent in re.findall(r"`(\w+)` .* ([\d.]+)% \|", page)}
    assert shown == pytest.approx(LOSS_TOLERANCES)


def test_the_architecture_page_names_every_package_and_only_files_that_exist():
    page, package = (ROOT / "docs/architecture.md").read_text(), ROOT / "autotune"
    assert not [
        path.stem
        for path in package.glob("[a-z]*")
        if path.suffix != ".typed" and f"`{path.stem}`" not in page
    ]
    paths = re.findall(r"`([\w/]+(?:\.py|\.yaml|/))`", page)
    assert paths and not [p for p in paths if not ((ROOT / p).exists() or any(package.rglob(p)))]
