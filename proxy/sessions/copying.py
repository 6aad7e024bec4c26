"""Makes a new session of a saved one: repaired for its own agent, or converted for another."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import pybase64

from fairlead.proxy import Result, UnreadableRequest
from fairlead.proxy.agents import files
from fairlead.proxy.agents.saved import Replacement, SavedMessage, SavedSessions
from fairlead.proxy.agents.turns import (
    LeftOut,
    joined,
    left_out_of,
    new_turn,
    note,
    quoted,
    read_turn,
    with_content,
    write_turn,
)
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.engine.library import default_engine
from fairlead.proxy.policy import Target, limits_for
from fairlead.proxy.sessions.finding import Saved
from fairlead.proxy.sessions.fitting import Fitted, RepairOptions, fit
from fairlead.sanitizers.jsonio import without
from fairlead.sanitizers.media.attachments import bytes_of
from fairlead.sanitizers.media.jobs import Unusable
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Attachment, Part, ToolResult

# Of a session that is past a request's limits, this many are fitted. Few windows have room for more.
_NEWEST_TURNS = 30_000
# The tokens of the largest of the agents' system prompts, with its tools and a project's instructions.
_PREAMBLE = 30_000
_BROKEN_LINES = LeftOut("lines that are cut short, or no JSON object")
_OLDER_TURNS = LeftOut("older turns, since the session is past a request's limits")


@dataclass(frozen=True, slots=True)
class Copy:
    """The result's body is the new session's file."""

    store: SavedSessions
    id: str
    result: Result
    # The places of what was left out, by its kind.
    omissions: dict[str, list[str]]
    # What the agent itself will cut when it resumes the copy.
    pruning: str = ""


def repaired(saved: Saved, options: RepairOptions, output: str | None) -> Copy:
    session, id = saved.session, _new_id(saved, saved.store, output)
    result, replacements = fit(session.dialect, session.entries, session.model, options)
    changes = session.own_changes + result.changes
    if not session.is_resumable:
        result, changes = replace(result, ladder=None, tokens_sent=result.tokens_in), ()
        replacements = [Replacement([], entry.message, []) for entry in session.entries]
    plain_turns = []
    if not saved.store.holds_documents and options.policy.mode == "enforce":
        for entry, new in zip(session.entries, replacements, strict=True):
            turn = read_turn(session.dialect, new.own or {}, entry.place)
            if new.own and any(part.kind != "image" for part in turn.attachments):
                plain = turn.with_parts(_without_documents(turn.parts))
                new.own = write_turn(session.dialect, plain)[0] | without(new.own, "content", "output")
                plain_turns.append(plain)
    body = session.rewritten(replacements, id) if output else b""
    return Copy(saved.store, id, replace(result, body=body, changes=changes), _omissions(plain_turns))


def converted(
    saved: Saved,
    target: SavedSessions,
    model: str | None,
    budget: int | None,
    options: RepairOptions,
    output: str | None,
) -> Copy:
    """With no `budget`, the copy fits both the model's window and any budget that the options have for it."""
    model = model or target.usual_model(saved.session.model)
    dialect, id = target.dialect(model), _new_id(saved, target, output)
    read = [*(_BROKEN_LINES.at(f"line {number}") for number in saved.skipped), *saved.session.turns()]
    if not target.holds_documents:
        read = [turn.with_parts(_without_documents(turn.parts)) for turn in read]
    turns = list(_with_ordered_results(joined(read)))
    if not turns:
        raise UserError(f"{saved.name}: the session has no prompt or reply to carry")
    if turns[0].role == "assistant":
        # Some hosts of every API want the user to speak first.
        turns.insert(0, new_turn("user", [note("the session starts")], turns[0].origin.path))
    if not budget:
        window = target.window(model)
        # A quarter of the window stays free for the next turn.
        room = max(window * 3 // 4 - _PREAMBLE, window // 4, 1)
        budget = min(room, limits_for(options.policy, Target(dialect.name), model)[1] or room)

    # No prompt cache is at stake, so a cut goes little deeper than it must.
    options = replace(options, policy=replace(options.policy, low_water=0.9)).with_budget(budget)

    def fitted(turns: list[Message]) -> Fitted:
        entries = [
            SavedMessage(message, turn.origin.path, verbatim=False)
            for turn in turns
            for message in write_turn(dialect, turn, model)
        ]
        return fit(dialect, entries, model, options)

    try:
        result, replacements = fitted(turns)
    except UnreadableRequest:
        if (start := len(turns) - _NEWEST_TURNS) <= 0:
            raise
        # The opening stays, since it may be a summary. No result is parted from its call.
        if turns[start].results:
            start += 1
        read += [_OLDER_TURNS.at(turn.origin.path) for turn in turns[1:start]]
        turns[1:start] = [new_turn("user", [note("older turns were left out")], turns[start].origin.path)]
        result, replacements = fitted(turns)
    messages = [message for new in replacements for message in new.messages]
    changes = saved.session.own_changes + result.changes
    result = replace(result, body=target.write(messages, id, model), changes=changes)
    return Copy(target, id, result, _omissions(read), target.pruning(messages))


def save(copy: Copy, saved: Saved, output: str) -> str:
    """Writes the copy, and returns its file. In a folder, it has the name that the agent would give it."""
    if os.path.isdir(output) or output.endswith(os.sep):
        output = os.path.join(output, copy.store.file(copy.id).name)
    files.refuse_overwrite(saved.name, output)
    files.write(output, copy.result.body)
    return output


def _omissions(turns: list[Message]) -> dict[str, list[str]]:
    places = defaultdict(list)
    for turn in turns:
        for part in left_out_of(turn):
            places[part.what].append(turn.origin.path)
    return places


def _with_ordered_results(turns: list[Message]) -> Iterator[Message]:
    """Agents save results as they finish. Gemini wants them in their calls' order, and with their names."""
    order: dict[str | None, int] = {}
    names: dict[str | None, str] = {}
    for turn in turns:
        for index, call in enumerate(turn.calls):
            order[call.id], names[call.id] = index, call.name
        results = sorted(turn.results, key=lambda result: order.get(result.call_id, sys.maxsize))
        named = [result.edit(name=names.get(result.call_id, result.name)) for result in results]
        yield turn.with_parts(named) if named else turn


def _without_documents(parts: Iterable[Part]) -> Iterator[Part]:
    """Yields the parts for an agent whose sessions can hold only text and images."""
    for part in parts:
        if isinstance(part, ToolResult):
            yield with_content(part, _without_documents(part.parts))
        elif not isinstance(part, Attachment) or part.kind == "image":
            yield part
        elif pages := list(_pages(part)):
            yield LeftOut("the layout of documents, which the agent can hold only as text")
            yield from pages
        else:
            yield LeftOut("attachments that the agent cannot hold")
            yield quoted("an attachment was left out", part.url or part.name or part.mime)


def _pages(document: Attachment) -> Iterator[Part]:
    """Yields each page's text, or a picture of a page that has none. The confined process decodes them."""
    pages = default_engine().converter().pdf_pages(bytes_of(document))
    for number, page in enumerate([] if isinstance(pages, Unusable) else pages, 1):
        if isinstance(page, str):
            yield quoted(f"page {number} of a PDF", page)
        elif page:
            yield note(f"page {number} of a PDF")
            yield Attachment("image", page.mime, data=pybase64.b64encode_as_string(page.data))
        else:
            yield note(f"page {number} of a PDF has no text, and was left out")


def _new_id(saved: Saved, store: SavedSessions, output: str | None) -> str:
    """An agent goes on writing to the file that an id names, so the copy never has the original's."""
    id = store.new_id(output or "")
    return store.new_id() if id in saved.name else id
