"""The digest's excerpts: the passages of files that the agent is likeliest to edit next.

An edit must quote the text that it replaces. So the files that are being edited come first, and within any
file the passages that hold names which the agent has lately searched for, written or spoken of.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from fairlead.budget.agents import phrases
from fairlead.budget.draft import Draft
from fairlead.budget.history import WHOLE, History, Leaf, Timeline, file_name
from fairlead.budget.meter import Meter
from fairlead.budget.names import WORD
from fairlead.budget.speakers import output_at
from fairlead.budget.tools import edits_by

_MOST_FILES = _MOST_VIEWS = 40
# A shorter output says only that an edit worked.
_LEAST_VIEW_TOKENS = 60
_PASSAGE_LINES = 8
# Passages are chosen among this many times as much text as there is room for.
_CHOICE = 12
# How much less a file counts if it was only read, and how much more a passage for the agent's names in it.
_ONLY_READ, _NAMES_WEIGHT = 2, 20
# How much more a passage counts if the agent wrote a line of it, which must be too long to match by chance.
_OWN_WORK, _TELLING_LINE = 4, 20
# What tools put before a file's text, and before each of its lines. A newline is found far sooner than `^`.
_HEADING = re.compile(rf"\A(?:{phrases('file_heading').pattern})")
_LINE_NUMBER = re.compile(r"\n *\d{1,6}(?:→|\t|: ?|\| )")
_NUMBERED_LINE = re.compile(f"{_LINE_NUMBER.pattern}(.*)")
_GAP = "..."


class View(NamedTuple):
    """Some text of a file, in a result or in a call that wrote it."""

    path: str
    # For a call, the leaf is `WHOLE`.
    source: Leaf
    call: int
    tokens: int
    is_edited: bool
    # The lower, the likelier that the file is edited next.
    staleness: float
    # The result of an edit is a message, in which only numbered lines are the file's.
    reports_an_edit: bool = False


class _Passage(NamedTuple):
    view: View
    number: int
    text: str
    staleness: float


def views_of_files(timeline: Timeline) -> Iterator[View]:
    edited, read = timeline.edited, timeline.read
    for path in dict.fromkeys([*islice(reversed(edited), _MOST_FILES), *islice(reversed(read), _MOST_FILES)]):
        is_edited = file_name(path) in timeline.edited_names
        staleness = timeline.end - timeline.last_touched[file_name(path)] + 20
        if not is_edited:
            staleness *= _ONLY_READ
        for call, use in islice(reversed(timeline.written[path].items()), _MOST_VIEWS):
            tokens = use.written // 3 // len(use.paths) + 1
            yield View(path, Leaf(call.place, WHOLE), call.leaf, tokens, is_edited, staleness)
        for at, output, use, _ in islice(reversed(timeline.views[path].values()), _MOST_VIEWS):
            if output.tokens >= _LEAST_VIEW_TOKENS:
                yield View(path, at, 0, output.tokens, is_edited, staleness, use.does != "read")


def write_excerpts(
    views: list[View], draft: Draft, history: History, own_words: Mapping[str, float], room: int, meter: Meter
) -> str:
    """`own_words` says how much each word has been on the agent's mind."""
    passages = list(_passages(views, draft, history, room * _CHOICE))
    words = [own_words.keys() & WORD.findall(passage.text) for passage in passages]
    spread = Counter(word for found in words for word in found)
    # A word says less of each passage the more of them hold it.
    interest = [sum(sorted([own_words[word] / spread[word] for word in found])) for found in words]
    usual = sum(interest) / len(interest) if any(interest) else 1
    ranks = {
        passage: passage.staleness / (1 + _NAMES_WEIGHT * score / usual)
        for passage, score in zip(passages, interest, strict=True)
    }
    chosen: defaultdict[str, list[_Passage]] = defaultdict(list)
    for passage in sorted(ranks, key=ranks.__getitem__):
        path = passage.view.path
        heading = 2 if path in chosen else meter.size(path) + 8
        size = heading + meter.size(passage.text)
        if size <= room:
            chosen[path].append(passage)
            room -= size
        elif room < _LEAST_VIEW_TOKENS:
            break
    lines = []
    for path in sorted(chosen):
        lines.append(f"--- {path}")
        following = None
        for view, number, text, _ in sorted(chosen[path]):
            if (following or number) and following != (view, number):
                lines.append(_GAP)
            lines.append(text)
            following = view, number + 1
    return "\n".join(lines)


def _passages(views: list[View], draft: Draft, history: History, most: int) -> Iterator[_Passage]:
    """Leaves out each passage whose every line is in a newer view of the file."""
    full_paths, files = _full_paths({view.path for view in views}), defaultdict[str, list[View]](list)
    for view in sorted(views, key=lambda view: (view.staleness, view.source.place)):
        files[full_paths.get(view.path, view.path)].append(view)
    for path, file in files.items():
        shown = {_GAP, ""}
        texts, written = _up_to_date(file, draft, history)
        for view, text in reversed(texts.items()):
            lines, renamed = text.split("\n"), view._replace(path=path)
            if draft.has_lost(view.source):
                most -= len(text) // 3
                for number, start in enumerate(range(0, len(lines), _PASSAGE_LINES)):
                    passage = lines[start : start + _PASSAGE_LINES]
                    if not shown.issuperset(passage):
                        staleness = view.staleness / (1 if written.isdisjoint(passage) else _OWN_WORK)
                        yield _Passage(renamed, number, "\n".join(passage), staleness)
                if most <= 0:
                    return
            shown.update(lines)


def _full_paths(paths: set[str]) -> dict[str, str]:
    """Returns the absolute path for each relative one that is also named so. A bare name proves no root."""
    relative = [path for path in paths if not path.startswith("/")]
    roots = {
        full.removesuffix(path)
        for path in relative
        for full in paths
        if "/" in path and full.startswith("/") and full.endswith(f"/{path}")
    }
    if len(roots) != 1:
        return {}
    root = roots.pop()
    return {path: root + path for path in relative if root + path in paths}


def _up_to_date(views: list[View], draft: Draft, history: History) -> tuple[dict[View, str], set[str]]:
    """Returns the texts of one file's views, oldest first, and the lines that the agent wrote.

    Each edit is made in the lost texts before it, so that no excerpt shows code which has been replaced.
    """
    texts, written = dict[View, str](), set[str]()
    for view in views:
        place, leaf = view.source
        if leaf != WHOLE:
            output = "\n" + _HEADING.sub("", history.read(output_at, place, leaf))
            if view.reports_an_edit:
                texts[view] = "\n".join(_NUMBERED_LINE.findall(output))
            else:
                texts[view] = _LINE_NUMBER.sub("\n", output)[1:]
            continue
        apart = []
        for old, new in history.read(edits_by, place, view.call, view.path):
            written.update([line for line in new.split("\n") if len(line.strip()) >= _TELLING_LINE])
            if old is None:
                texts.clear()
            showing = [
                seen for seen in texts if old and texts[seen].count(old) == 1 and draft.has_lost(seen.source)
            ]
            for seen in showing:
                texts[seen] = texts[seen].replace(old or "", new)
            if new and not (showing and draft.has_lost(view.source)):
                apart.append(new)
        texts[view] = f"\n{_GAP}\n".join(apart)
    return texts, written
