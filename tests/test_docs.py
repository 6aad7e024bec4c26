"""The docs' links lead somewhere, and their examples are true."""

import re
from pathlib import Path

import pytest

from fairlead.proxy.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(page):
    return page.read_text(encoding="utf-8")


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
        for title in re.findall(r"^#+ (.+)", read(page), re.M)
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in read(PAGES[0])] == []


def test_the_readmes_check_prints_what_it_shows(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    command, output = re.search(r"\$ uv run fairlead (.+?)\n(.+?)```", read(PAGES[0]), re.S).groups()
    assert main(command.split()) == 0
    assert capsys.readouterr().out == output


def test_the_library_example_runs():
    names = {}
    exec(re.search(r"```python\n(.+?)```", read(ROOT / "docs/library.md"), re.S)[1], names)
    assert names["result"].changes
