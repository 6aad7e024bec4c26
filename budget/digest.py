"""The digest: what a shrunk agent must still see of all that went out of view.

At each cut the digest lists its items by rank, each with a size that is known without opening a message,
and the ladder reserves room by those sizes. Text is read only for the one digest that is sent.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from fairlead.budget.cost import Cost
from fairlead.budget.draft import Draft
from fairlead.budget.excerpts import View, views_of_files, write_excerpts
from fairlead.budget.history import LONG_PROMPT, WHOLE, Answer, Leaf, Timeline
from fairlead.budget.meter import Meter
from fairlead.budget.names import Names, rank_names, write_index
from fairlead.budget.rungs import CLEAR_OUTPUTS
from fairlead.budget.speakers import Says, output_at, quote_at, words_in
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Message

_NOT_THE_USERS, _TOOL_OUTPUT = "; not the user's words", "; tool output"
# The shares of the room above the floor that excerpts and names may take, and the most tokens for each.
_EXCERPT_SHARE, _MOST_EXCERPTS = 0.54, 30_000
_NAME_SHARE, _MOST_NAMES = 0.27, 8000
# Even a small budget has this many tokens for names, if so many were lost.
_FEW_NAMES = 300
# What a label and a fence take, and the least text that is worth them.
_FRAME, _LEAST = 30, 40
# The most tokens of a subagent's report, in its own turn and later, and of one remark between steps.
_NEW_REPORT, _OLD_REPORT, _REMARK = 2500, 500, 100
# Only the newest of each are looked at, so that a cut takes no longer in a longer history.
_MOST_LINES, _MOST_ITEMS, _MOST_REPORTS, _MOST_REMARKS, _MOST_DIGESTS = 300, 30, 5, 6, 3
# A shorter output says only that a skill follows.
_LEAST_SKILL = 60

_REMARKS = "the assistant's last remarks in the removed steps, oldest first"
_EXCERPTS = "excerpts of files, which may have changed since; ... is a gap"
_INDEX = "paths and names that went out of view"
_OF_AN_EARLIER_CUT = ", as of an earlier cut"
# A note of ours, with the text that is fenced below it, if any is.
_SECTION = re.compile(r"^\[fairlead: ([^\]\n]{1,300})\](?:\n(```+)\n(.*?)(?:\n\2$|\Z))?", re.M | re.S)


class DigestItem(NamedTuple):
    name: str
    # The digest needs it once this part is lost. With None, it does once anything has been dropped.
    source: Leaf | None
    size: int
    read: Callable[[], str]
    whose: str = _NOT_THE_USERS


class Digest:
    def __init__(self, timeline: Timeline, meter: Meter, free: int) -> None:
        """`free` is what the system prompt and the tools leave of the budget."""
        self._history, self._timeline = timeline.history, timeline
        self._meter, self._size, self._most_for_items = meter, cache(meter.size), free // 3
        self._items: list[DigestItem] = []
        self._views: list[View] = []

    def advance(self, end: int) -> None:
        """Advances the timeline, and lists the items as they are then."""
        self._timeline.advance(end)
        self._items = [*self._instructions(), *self._plans(), *self._reports(), *self._files()]
        self._views = list(views_of_files(self._timeline))

    def most_for_steps(self) -> int:
        """Returns the room that the items would need if every step were dropped."""
        units, first_reply = self._timeline.units, self._timeline.first_reply

        def is_in_a_step(source: Leaf) -> bool:
            return source.place >= first_reply and (
                source.leaf != WHOLE or units[source.place].kind == "step"
            )

        return self._room_for([item for item in self._items if not item.source or is_in_a_step(item.source)])

    def sources(self) -> list[Leaf]:
        """Returns the parts that matter enough to be copied here."""
        views = [view.source for view in self._views if view.is_edited]
        return views + [item.source for item in self._items if item.source]

    def room_wanted(self, draft: Draft, available: int, room: int) -> int:
        """`available` is what the newest exchange leaves of the budget, and `room` lies above the floor."""
        cuts = [cut for message in draft.kept.values() for cut in message.cuts]
        lost = sum([cut.saving.room for cut in cuts if cut.rung == CLEAR_OUTPUTS.name])
        lost += draft.dropped_room
        wanted = self._size(note) + 8 if (note := self._recall_note()) else 0
        if lost:
            room = max(room, 0)
            excerpts = sum([view.tokens + 2 * _FRAME for view in self._views if draft.has_lost(view.source)])
            wanted += _FRAME + self._room_for(self._lost_items(draft))
            wanted += min(excerpts, int(room * _EXCERPT_SHARE), _MOST_EXCERPTS)
            if draft.dropped and room > 20 * _REMARK:
                wanted += min(room // 12, _MOST_REMARKS * _REMARK)
            # An agent that works on files needs many names. Others' outputs seldom hold more than a few.
            few = min(lost // 32 + _FRAME, max(room // 16, _FEW_NAMES), _MOST_NAMES // 8)
            names = lost // 4 if self._views else few
            wanted += min(names, int(room * _NAME_SHARE), _MOST_NAMES)
        return max(min(wanted, available * 9 // 10), 0)

    def _room_for(self, items: list[DigestItem]) -> int:
        """It errs on the high side, since a whole text is not priced as the sum of its pieces."""
        return min(sum([item.size * 21 // 20 + _FRAME for item in items]), self._most_for_items)

    def _lost_items(self, draft: Draft) -> list[DigestItem]:
        return [
            item for item in self._items if (draft.has_lost(item.source) if item.source else draft.dropped)
        ]

    # The items, in order of rank.

    def _instructions(self) -> Iterator[DigestItem]:
        timeline = self._timeline
        for says, place in timeline.summaries.items():
            yield self._said("the agent's summary", place, says)
        yield from map(self._quote, timeline.quotes[-_MOST_ITEMS:])
        for place in reversed(timeline.instructions[-_MOST_ITEMS:]):
            yield self._said("standing instructions", place, Says.INSTRUCTIONS)
        for answer in islice(reversed(timeline.skills.values()), _MOST_ITEMS):
            if answer.output.tokens >= _LEAST_SKILL:
                yield self._output("a loaded skill", answer)
        # A prompt that is mostly pasted has its request at one end.
        for place in timeline.long_prompts[-_MOST_ITEMS:]:
            item = self._said("an earlier prompt of the user's", place, Says.PROMPT)
            yield item._replace(size=LONG_PROMPT // 2, whose="; what it asks may still hold")
        for place in reversed(timeline.digests[-_MOST_DIGESTS:]):
            for name, whose, text in self._history.read(_saved_items, place):
                yield DigestItem(name, Leaf(place, WHOLE), self._size(text), partial(str, text), whose)

    def _plans(self) -> Iterator[DigestItem]:
        for does, (place, text) in self._timeline.plans.items():
            name = "the newest to-do list" if does == "todos" else "the newest plan"
            yield DigestItem(name, Leaf(place, WHOLE), self._size(text), partial(str, text))
        tasks = list(self._timeline.tasks.items())[-_MOST_LINES:]
        lines = [f"#{id} [{status}] {subject}" for id, (subject, status) in tasks if status != "deleted"]
        yield from self._list("the list of tasks", lines)

    def _reports(self) -> Iterator[DigestItem]:
        turn = max(self._timeline.turns[-1:], default=0)
        for place, answer in reversed(self._timeline.reports[-_MOST_REPORTS:]):
            name = "a subagent's report"
            if answer:
                item = self._output(name, answer)
            else:
                item = self._said(f"{name}, or a background command's", place, Says.REPORT)
            yield item._replace(size=min(item.size, _NEW_REPORT if place >= turn else _OLD_REPORT))

    def _files(self) -> Iterator[DigestItem]:
        edited, read = self._timeline.edited, self._timeline.read
        yield from self._list("files that were edited, latest first", _file_lines(edited, {}))
        yield from self._list("files that were read, latest first", _file_lines(read, edited))

    def _list(self, name: str, lines: list[str]) -> Iterator[DigestItem]:
        if lines:
            yield DigestItem(name, None, sum(map(self._size, lines)) + len(lines), partial("\n".join, lines))

    def _said(self, name: str, place: int, says: int) -> DigestItem:
        read = partial(self._history.read, words_in, place, says)
        return DigestItem(name, Leaf(place, WHOLE), self._history.prices[place].cost.room, read)

    def _output(self, name: str, answer: Answer) -> DigestItem:
        read = partial(self._history.read, output_at, *answer.at)
        return DigestItem(name, answer.at, answer.output.tokens, read)

    def _quote(self, answer: Answer) -> DigestItem:
        at, output, use, _ = answer
        name, read = "what a tool result passed on as said by the user", self._history.read
        if use.does != "ask":
            return DigestItem(name, at, output.quoted, partial(read, quote_at, *at), _TOOL_OUTPUT)
        size = output.tokens + self._size(use.text)
        return DigestItem(
            name, at, size, lambda: f"Asked: {use.text}\nAnswered: {read(output_at, *at)}", _TOOL_OUTPUT
        )

    def _recall_note(self) -> str:
        if not (tool := self._timeline.recall_tool):
            return ""
        return notes.note(
            f"to get back what was removed, call the tool {tool} with the ref of any such note, and add a"
            " query to search all that was removed; if the tool is deferred, load it first"
        )

    def write(self, draft: Draft, cost_of: Callable[[str], Cost]) -> str:
        """Returns lines that take no more than the draft has reserved, as `cost_of` measures them."""
        room = (draft.for_digest - cost_of("").room) * 49 // 50
        names = rank_names(draft, self._timeline, min(max(room // 4, 1), _MOST_NAMES))
        # A text is not priced as the sum of its pieces, so it is measured, and written again if need be.
        while room > 0:
            text = "".join([f"\n{section}" for section in self._sections(draft, room, names)])
            excess = cost_of(text).room - draft.for_digest
            if excess <= 0:
                return text
            room -= max(excess, room // 32)
        return ""

    def _sections(self, draft: Draft, room: int, names: Names) -> list[str]:
        size, recall = self._meter.size, self._recall_note()
        ending = [recall] if recall and size(recall) < room else []
        room -= sum(map(size, ending))
        sections, left_out = self._item_sections(self._lost_items(draft), min(room, self._most_for_items))
        if left_out:
            return [*sections, notes.note(f"no room for {', '.join(dict.fromkeys(left_out))}"), *ending]
        room -= sum(map(size, sections))

        def add(name: str, text: str) -> None:
            nonlocal room
            if text:
                sections.append(notes.fenced(name + _NOT_THE_USERS, text))
                room -= size(sections[-1])

        add(_REMARKS, self._remarks(draft, min(room // 2, max(room // 10, 2 * _REMARK)) - _FRAME))
        for_names = int(room * _NAME_SHARE / (_NAME_SHARE + _EXCERPT_SHARE))
        for_excerpts = room - min(for_names, _MOST_NAMES, sum(map(len, names.ranked)) // 2) - _FRAME
        add(
            _EXCERPTS, write_excerpts(self._views, draft, self._history, names.own, for_excerpts, self._meter)
        )
        index = write_index(names.ranked, " ".join(sections), min(room, _MOST_NAMES) - _FRAME, self._meter)
        add(_INDEX, index)
        return [*sections, *ending]

    def _item_sections(self, items: list[DigestItem], room: int) -> tuple[list[str], list[str]]:
        """Gives each item what those above it have left, less a little for those below. Names the rest."""
        sections, texts = list[str](), set[str]()
        for index, item in enumerate(items):
            if room - _FRAME < min(item.size, _LEAST):
                return sections, [rest.name.partition(",")[0] for rest in items[index:]]
            text = item.read()
            if not text or text in texts:
                continue
            texts.add(text)
            for_others = min(self._room_for(items[index + 1 :]), room // 4)
            most = min(max(room - _FRAME - for_others, _LEAST), item.size * 21 // 20 + 4)
            text = self._meter.shortened(text, most) if item.source else self._first_lines(text, most)
            sections.append(notes.fenced(item.name + item.whose, text))
            room -= self._meter.size(sections[-1])
        return sections, []

    def _first_lines(self, text: str, room: int) -> str:
        lines = text.split("\n")
        for count, line in enumerate(lines):
            room -= self._size(line) + 1
            if room < 0:
                return "\n".join([*lines[:count], f"(and {len(lines) - count} more)"])
        return text

    def _remarks(self, draft: Draft, room: int) -> str:
        """What the model said between the steps of this turn tells how far it had got."""
        remarks = list[str]()
        for place in reversed(range(max(self._timeline.turns[-1:], default=0), draft.end)):
            if place not in draft.kept and self._history.prices[place].says & Says.TALK:
                remark = self._meter.shortened(self._history.read(words_in, place, Says.TALK), _REMARK)
                room -= self._meter.size(remark)
                if room < 0 or len(remarks) == _MOST_REMARKS:
                    break
                remarks.append(remark)
        return "\n\n".join(reversed(remarks))


def _saved_items(message: Message) -> list[tuple[str, str, str]]:
    """Takes apart a digest that was saved with a session, so that the new one does not hold it whole.

    Returns each item's name, whose words it is, and its text. What filled the spare room is made anew.
    """
    digest, items = words_in(message, Says.DIGEST), []
    for label, _, text in _SECTION.findall(digest)[:_MOST_LINES]:
        name, _, whose = label.rpartition("; ")
        if text and name not in (_REMARKS, _EXCERPTS, _INDEX):
            items.append((name.removesuffix(_OF_AN_EARLIER_CUT) + _OF_AN_EARLIER_CUT, f"; {whose}", text))
    # A gateway may have joined other words to it.
    if rest := _SECTION.sub("", digest).strip():
        items.append(("standing instructions", _NOT_THE_USERS, rest))
    return items


def _file_lines(files: dict[str, int], but: dict[str, int]) -> list[str]:
    latest = islice(reversed(files.items()), _MOST_LINES)
    return [path if worked else f"{path} (failed)" for path, worked in latest if path not in but]
