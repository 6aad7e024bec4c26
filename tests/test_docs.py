"""The manual agrees with the code: its links, examples, commands, flags, settings and limits."""

import argparse
import re
import shlex
from importlib.metadata import version
from pathlib import Path

import pytest

from fairlead.proxy.audit.writing import writer
from fairlead.proxy.cli import COMMANDS, build_parser, main
from fairlead.proxy.config import people, settings
from fairlead.proxy.config.loading import load_settings
from fairlead.proxy.engine import placement, worker
from fairlead.proxy.lessons import book
from fairlead.proxy.media.pool import DecoderLimits
from fairlead.proxy.records import log
from fairlead.proxy.recovery.trials import MAX_SENDS
from fairlead.proxy.server.network import CONNECT_SECONDS
from fairlead.proxy.server.upstream import HEADER_BYTES
from fairlead.sanitizers import bounds
from fairlead.sanitizers.media.jobs import MAX_PIXELS
from fairlead.sanitizers.rules import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
DOCS = ROOT / "docs"
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "million": 10**6, "": 1}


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
    assert [page.name for page in PAGES[1:] if f"{page.relative_to(ROOT)})" not in read(PAGES[0])] == []


def test_the_readmes_check_prints_what_it_shows(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    command, output = re.search(r"\$ uv run fairlead (.+?)\n(.+?)```", read(PAGES[0]), re.S).groups()
    assert main(command.split()) == 0
    assert capsys.readouterr().out == output


def test_the_library_example_runs():
    names = {}
    exec(re.search(r"```python\n(.+?)```", read(ROOT / "docs/library.md"), re.S)[1], names)
    assert names["result"].changes


def test_the_changelog_starts_with_this_version():
    assert re.search(r"^## (.+)", read(ROOT / "CHANGELOG.md"), re.M)[1] == version("fairlead")


@pytest.fixture(scope="module")
def parser():
    return build_parser(COMMANDS)


def subcommands(parser):
    found = (each.choices for each in parser._actions if isinstance(each, argparse._SubParsersAction))
    return next(found, {})


def flags(parser):
    """Its long flags, and those of its subcommands."""
    shown = [each for each in parser._actions if each.help != argparse.SUPPRESS and each.dest != "help"]
    own = {flag for each in shown for flag in each.option_strings if flag.startswith("--")}
    return own.union(*map(flags, subcommands(parser).values()))


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def section(page, title):
    return re.search(rf"^## {title}.*?(?=^## |\Z)", read(page), re.M | re.S)[0]


def rows(text):
    """The cells of each table's rows."""
    return [re.split(r" ?(?<!\\)\| ?", line)[1:-1] for line in text.splitlines() if line.startswith("| ")]


def numbers(text):
    found = re.findall(r"(\d[\d,]*(?:\.\d+)?) ?([KMG]iB|million|)", text)
    return [float(digits.replace(",", "")) * UNITS[unit] for digits, unit in found]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_has_a_commands_flags_and_no_others(parser, name):
    command, own = subcommands(parser)[name], section(DOCS / "cli.md", f"`fairlead {name}[ `]")
    assert flags_in(own) <= flags(command)

    if elsewhere := re.search(r"\((\w+\.md)\S*\) has (?:its commands and|the) flags", own):
        own = read(DOCS / elsewhere[1])
    known = flags_in(own + section(DOCS / "cli.md", "Shared flags"))
    # The audit's filters are listed once, for flags and for queries.
    known |= {f"--{word}" for word in re.findall(r"`(\w+)`", own) if elsewhere}
    known |= {flag for short, flag in (("[-o", "--output"), ("[-y", "--yes")) if short in own}
    assert flags(command) - known == set()
    assert [each for each in subcommands(command) if not re.search(rf"`{each}\b", own)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_that_a_page_shows_exists(parser, page):
    shown = re.findall(r"(?:`|^\$? ?|\$\(|uv run |&& |\w=\S+ )fairlead ([a-z][^`\n|>)#]*)", read(page), re.M)
    for line in shown:
        words, command = shlex.split(line.rstrip("\\")), parser
        while words and subcommands(command) and words[0] != "…":
            assert words[0] in subcommands(command), line
            command = subcommands(command)[words.pop(0)]
        # What follows an agent's name is the agent's.
        ours = re.split(r"(?:^| )(?:claude|codex|opencode|gemini|pi|--)(?: |$)", " ".join(words))[0]
        assert flags_in(ours if line.startswith("run") else " ".join(words)) <= flags(command), line


@pytest.mark.parametrize(
    ("page", "tables"),
    [
        ("configuration.md", (settings.Settings, settings.RouteSettings, settings.ProfileSettings)),
        ("single-sign-on.md", (people.IssuerSettings, people.AuthProxySettings)),
    ],
)
def test_the_reference_has_every_setting_and_its_default(page, tables):
    fields = {name: field for table in reversed(tables) for name, field in table.model_fields.items()}
    listed = set()
    for first, *rest in rows(read(DOCS / page)):
        names = re.findall(r"`\[?(\w+)", first)
        listed.update(names)
        if len(rest) == 2 and names:
            defaults = [fields[name].default for name in names]
            assert {each for each in defaults if type(each) in (int, float)} <= set(numbers(rest[0])), first
            assert all(f"`{each}`".lower() in rest[0] for each in defaults if type(each) in (str, bool)), (
                first
            )
    assert listed == set(fields)


def test_a_teams_settings_are_listed():
    (row,) = (row for row in rows(read(DOCS / "configuration.md")) if row[0] == "`[teams.NAME]`")
    assert set(re.findall(r"`(\w+)`", row[-1])) == set(people.TeamSettings.model_fields)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_config_that_a_page_shows_has_only_real_settings(page, tmp_path):
    for text in re.findall(r"```toml\n(.+?)```", read(page), re.S):
        if part := re.match(r"\[(routes\.\w+)\.", text):
            text = f'[{part[1]}]\nupstream = "http://up.test"\n{text}'
        if not re.search("mcp_servers|model_providers", text):  # Codex's config.
            (tmp_path / "page.toml").write_text(text, encoding="utf-8")
            load_settings(tmp_path / "page.toml")


def test_the_limits_are_the_codes():
    page, decoder = read(DOCS / "limits.md"), DecoderLimits()
    table = {row[0]: row for row in rows(page)}
    fixed = {
        "One header": [HEADER_BYTES],
        "Keys and values": [bounds.MAX_VALUES],
        "Nesting inside": [bounds.MAX_DEPTH],
        "Top-level fields": [bounds.MAX_FIELDS],
        "Messages": [bounds.MAX_MESSAGES],
        "Parts,": [bounds.MAX_PARTS],
        "Parts in one": [bounds.MAX_PARTS_IN_A_MESSAGE],
        "Pixels": [MAX_PIXELS],
        "CPU time": [decoder.cpu_seconds],
        "Elapsed time": [decoder.wall_seconds],
        "Memory of": [decoder.memory_bytes],
        "Connecting": [CONNECT_SECONDS],
        "Sends for": [MAX_SENDS],
        "Log lines": [log.MAX_WAITING_BYTES],
        "Records that wait in memory": [writer._MAX_WAITING_RECORDS, writer._MAX_WAITING_BYTES],
    }
    for start, values in fixed.items():
        assert [numbers(row[1]) for what, row in table.items() if what.startswith(start)] == [values], start

    fields = settings.Settings.model_fields
    for row in table.values():
        for name in re.findall(r"`(\w+)`", row[-1]):
            assert fields[name].default in numbers(" ".join(row)), name
    memory = fields["cache_bytes"].default, placement.WORKERS, worker.CACHE_BYTES, book._MAX_LESSONS
    assert set(memory) <= set(numbers(section(DOCS / "limits.md", "What a process remembers")))


def test_each_error_leads_to_the_rule_that_quotes_it():
    quoted = {entry.name: "\n".join(entry.errors) for entry in reference.entries()}
    table = rows(section(DOCS / "errors.md", "The provider refuses"))[1:]
    assert table
    for words, _, link in table:
        assert words.strip("` ") in quoted[re.match(r"\[(.+?)\]", link)[1]], words
