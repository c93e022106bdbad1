"""The examples in the README and the manual run, and the links lead somewhere."""

import importlib.util
import re
from pathlib import Path

import pytest

import feedline as fl
from benchmarks import chart
from feedline.storage.side_files import IN_ANY_CASE, IN_CAPITALS
from tests.support.clips import clip
from tests.support.episodes import write_episodes
from tests.support.processes import run_script
from tests.support.records import write_records

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    exec(examples(ROOT / "docs/index.md")[0], {})  # The tutorial writes the sample files.
    write_records(tmp_path / "clips/train", [clip()] * 3)
    for name in "bridge", "droid", "libero":
        write_episodes(tmp_path / name)
    code = "\n".join(examples(page))
    frameworks = set(
        re.findall(r"import (torch|jax|keras|ray|lightning|accelerate|transformers)", code)
    )
    for name in frameworks:
        if not importlib.util.find_spec(name):
            pytest.skip(f"{name} is not installed")
    if "s3://" in code:
        request.getfixturevalue("proxy")
        code = code.replace("s3://bucket/", "s3://private/")
    if frameworks - {"torch"}:  # These start processes and threads, and change global settings.
        code = code.replace(
            "ray.init()",
            'ray.init("local", num_cpus=4, include_dashboard=False, _node_ip_address="127.0.0.1")',
        )
        run_script(code)
    else:
        exec(compile(code, page.name, "exec"), {"__name__": "example"})


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    links = {page: re.findall(r"\]\(([\w./-]+)[)#]", page.read_text()) for page in PAGES}
    assert [
        link for page in PAGES for link in links[page] if not (page.parent / link).exists()
    ] == []
    assert {ROOT / link for link in links[PAGES[0]]} >= set(PAGES[1:])


def test_links_to_sections_name_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    assert [
        f"{page.name}: {name}#{anchor}"
        for page in PAGES
        for name, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text())
        if anchor not in anchors(page.parent / name if name else page)
    ] == []


def test_the_chart_shows_the_published_figures():
    drawn = chart.chart(chart.ratios((ROOT / "docs/speed.md").read_text()))
    assert (ROOT / "docs/speed.svg").read_text() == drawn, "Run python -m benchmarks.chart."


def test_the_paths_of_source_files_in_the_manual_exist():
    paths = re.findall(r"`([\w/]+/\w+\.py)`", "".join(page.read_text() for page in PAGES))
    assert paths
    assert [
        p for p in paths if not ((ROOT / p).exists() or (ROOT / "src/feedline" / p).exists())
    ] == []


def test_the_manual_has_every_public_name_and_side_file():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in fl.__all__ if not re.search(rf"[`.]{name}\b", text)] == []
    assert [name for name in IN_ANY_CASE + IN_CAPITALS if f"`{name}`" not in text] == []
