"""Rung 5: whole turns, and then whole steps of the last turn, oldest first."""

from dataclasses import dataclass

from fairlead.budget.cost import Cost, total
from fairlead.budget.draft import Draft, Entry, Kind, Past
from fairlead.budget.layout import Layout, Unit
from fairlead.budget.meter import Meter
from fairlead.budget.rungs.marker import STEPS_GONE, marker_text, remember
from fairlead.sanitizers import notes
from fairlead.sanitizers.changes import Original
from fairlead.sanitizers.jsonio import Json
from fairlead.sanitizers.lazy import lazy
from fairlead.sanitizers.parts import Origin, Text
from fairlead.sanitizers.view import Message

DROP_TURNS = "drop-turns"


@dataclass(frozen=True)
class Drop:
    """The dropping of some units from a draft, which can be priced before it is done."""

    draft: Draft
    layout: Layout
    units: list[Unit]
    meter: Meter
    # Tokens for what the marker tells of the past. None for no marker at all.
    room: int | None

    @lazy
    def gone(self) -> list[int]:
        return sorted(index for unit in self.units for index in unit)

    @lazy
    def past(self) -> Past:
        return remember(self.draft.past, [self.draft.entries[index] for index in self.gone])

    @lazy
    def markers(self) -> dict[int, Entry | None]:
        """By the index of the entry that each replaces: an older marker, or the first that it stands for."""
        entries, turn = self.draft.entries, self.layout.prompt or 0
        older = [index for index in self.layout.markers if index not in self.gone]
        if self.room is None:
            return dict.fromkeys(older)
        markers: dict[int, Entry | None] = {}
        sides: tuple[tuple[Kind, list[int]], ...] = (
            ("marker", [index for index in self.gone if index < turn]),
            ("step-marker", [index for index in self.gone if index >= turn]),
        )
        for kind, gone in sides:
            gone = [index for index in gone if entries[index].kind != "system"] or gone
            was = [index for index in older if entries[index].kind == kind]
            if gone or (was and kind == "marker"):
                text = marker_text(self.past, self.room, self.meter) if kind == "marker" else STEPS_GONE
                at = (was or gone)[0]
                mark = _last_mark([entries[index] for index in (*was, *gone)])
                message = Message(
                    "user", [notes.made(text).with_mark(mark)], Origin(entries[at].message.origin.path)
                )
                markers[at] = Entry(message, self.meter.message(message), entries[at].place, kind, message)
        return markers

    @lazy
    def markers_cost(self) -> Cost:
        entries = self.draft.entries
        new = total(marker.cost for marker in self.markers.values() if marker)
        return new.minus(total(entries[index].cost for index in self.markers if index not in self.gone))

    @property
    def total_after(self) -> Cost:
        entries = self.draft.entries
        return self.draft.total.minus(total(entries[index].cost for index in self.gone)).plus(
            self.markers_cost
        )

    def do(self, system_before_reply: bool) -> None:
        draft, entries, gone = self.draft, self.draft.entries, set(self.gone)
        # The first unit pays for the marker, so that the savings add up.
        owed = self.markers_cost
        shown = "\n".join(
            part.text
            for each in self.markers.values()
            if each
            for part in each.message.parts
            if isinstance(part, Text)
        )
        for unit in self.units:
            messages = [entries[index].source for index in unit if entries[index].kind != "step-marker"]
            original = Original.of(
                [message.origin.value for message in messages if message.origin.value is not None]
            )
            path = entries[unit[0]].source.origin.path
            reason = f"{len(messages)} old message{'s' * (len(messages) != 1)}"
            change = original.change(DROP_TURNS, "dropped", True, path, reason, max(owed.bytes, 0), shown)
            draft.save(DROP_TURNS, change, total(entries[index].cost for index in unit).minus(owed))
            owed, shown = Cost(), ""
        if not self.units:
            path = entries[next(iter(self.markers))].message.origin.path
            change = Original.of(None).change(
                DROP_TURNS, "trimmed", True, path, "no room for the marker", 0, shown
            )
            draft.save(DROP_TURNS, change, Cost().minus(owed))
        kept = (
            self.markers.get(index, None if index in gone else entry) for index, entry in enumerate(entries)
        )
        draft.past, draft.entries = self.past, [entry for entry in kept if entry]
        if system_before_reply:
            draft.entries = _systems_before_replies(draft.entries)


def fewest_drops(
    draft: Draft, layout: Layout, units: list[Unit], goal: Cost, meter: Meter, room: int | None
) -> Drop:
    """The shortest run of these units whose dropping meets the goal, or all of them if none does."""
    left, marker = draft.total, Cost()
    for count, unit in enumerate(units, 1):
        left = left.minus(total(draft.entries[index].cost for index in unit))
        # The marker is priced only once it could matter, and it seldom shrinks as more is dropped.
        if not left.plus(marker).exceeds(goal):
            drop = Drop(draft, layout, units[:count], meter, room)
            marker = drop.markers_cost
            if not left.plus(marker).exceeds(goal):
                return drop
    return Drop(draft, layout, units, meter, room)


def _last_mark(entries: list[Entry]) -> Json:
    marks = [part.mark for entry in entries if entry.message.marks for part in entry.message.leaves()]
    return next((mark for mark in reversed(marks) if mark is not None), None)


def _systems_before_replies(entries: list[Entry]) -> list[Entry]:
    """A system message whose reply is gone waits for the next one."""
    placed: list[Entry] = []
    waiting: list[Entry] = []
    for entry in entries:
        if entry.message.role == "system":
            waiting.append(entry)
            continue
        if entry.message.role == "assistant":
            placed += waiting
            waiting = []
        placed.append(entry)
    return placed + waiting
