"""Makes a new session of a saved one: repaired for its own agent, or converted for another."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pybase64

from fairlead.proxy import Result, UnreadableRequest
from fairlead.proxy.agents import files
from fairlead.proxy.agents.saved import Replacement, SavedMessage, SavedSessions
from fairlead.proxy.agents.turns import Omissions, joined, new_turn, note, quoted, read_turn, write_turn
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.engine.library import default_engine
from fairlead.proxy.policy import Target, limits_for
from fairlead.proxy.sessions.finding import Saved
from fairlead.proxy.sessions.fitting import Fitted, RepairOptions, fit
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import without
from fairlead.sanitizers.media.attachments import bytes_of
from fairlead.sanitizers.media.jobs import Unusable
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Attachment, Part, ToolResult

# Of a session that is past a request's limits, this many are fitted. Few windows have room for more.
_NEWEST_TURNS = 30_000
# The tokens of the largest of the agents' system prompts, with its tools and a project's instructions.
_PREAMBLE = 30_000


@dataclass(frozen=True, slots=True)
class Copy:
    """The result's body is the new session's file."""

    store: SavedSessions
    id: str
    result: Result
    omissions: Omissions
    # What the agent itself will cut when it resumes the copy.
    pruning: str = ""


def repaired(saved: Saved, options: RepairOptions, output: str | None) -> Copy:
    session, id, omissions = saved.session, _new_id(saved, saved.store, output), Omissions()
    result, replacements = _fit(saved, session.dialect, session.entries, session.model, options)
    if not session.is_resumable:
        result = replace(result, changes=(), ladder=None, tokens_sent=result.tokens_in)
        replacements = [Replacement([], entry.message, []) for entry in session.entries]
    if not saved.store.holds_documents and options.policy.mode == "enforce":
        for entry, new in zip(session.entries, replacements, strict=True):
            turn = read_turn(session.dialect, new.own or {})
            if new.own and any(part.kind != "image" for part in turn.attachments):
                plain = turn.with_parts(_without_documents(turn.parts, entry.place, omissions))
                new.own = write_turn(session.dialect, plain)[0] | without(new.own, "content", "output")
    body = session.rewritten(replacements, id) if output else b""
    return Copy(saved.store, id, replace(result, body=body), omissions)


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
    dialect, id, omissions = target.dialect(model), _new_id(saved, target, output), Omissions()
    turns = _carried(saved, target, omissions)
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
        return _fit(saved, dialect, entries, model, options)

    try:
        result, replacements = fitted(turns)
    except UnreadableRequest:
        if len(turns) <= _NEWEST_TURNS:
            raise
        result, replacements = fitted(_newest(turns, omissions))
    messages = [message for new in replacements for message in new.messages]
    body = target.write(messages, id, model)
    return Copy(target, id, replace(result, body=body), omissions, target.pruning(messages))


def save(copy: Copy, saved: Saved, output: str) -> str:
    """Writes the copy, and returns its file. In a folder, it has the name that the agent would give it."""
    if os.path.isdir(output) or output.endswith(os.sep):
        output = os.path.join(output, copy.store.file(copy.id).name)
    files.refuse_overwrite(saved.name, output)
    files.write(output, copy.result.body)
    return output


def _carried(saved: Saved, target: SavedSessions, omissions: Omissions) -> list[Message]:
    for number in saved.skipped:
        omissions.add("lines that are cut short, or no JSON object", f"line {number}")
    turns = joined(saved.session.turns(omissions))
    if not turns:
        raise UserError(f"{saved.name}: the session has no prompt or reply to carry")
    if turns[0].role == "assistant":
        # Some hosts of every API want the user to speak first.
        turns.insert(0, new_turn("user", [note("the session starts")], turns[0].origin.path))
    if not target.holds_documents:
        turns = [
            turn.with_parts(_without_documents(turn.parts, turn.origin.path, omissions)) for turn in turns
        ]
    return list(_with_ordered_results(turns))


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


def _without_documents(parts: Iterable[Part], place: str, omissions: Omissions) -> Iterator[Part]:
    """Yields the parts for an agent whose sessions can hold only text and images."""
    for part in parts:
        if isinstance(part, ToolResult):
            yield part.edit(parts=tuple(_without_documents(part.parts, place, omissions)))
        elif not isinstance(part, Attachment) or part.kind == "image":
            yield part
        elif pages := list(_pages(part)):
            omissions.add("the layout of documents, which the agent can hold only as text", place)
            yield from pages
        else:
            omissions.add("attachments that the agent cannot hold", place)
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


def _newest(turns: list[Message], omissions: Omissions) -> list[Message]:
    """Keeps the opening, which may be a summary, and the newest turns. No result is parted from its call."""
    start = len(turns) - _NEWEST_TURNS
    if turns[start].results:
        start += 1
    for turn in turns[1:start]:
        omissions.add("older turns, since the session is past a request's limits", turn.origin.path)
    gap = new_turn("user", [note("older turns were left out")], turns[start].origin.path)
    return [turns[0], gap, *turns[start:]]


def _new_id(saved: Saved, store: SavedSessions, output: str | None) -> str:
    """An agent goes on writing to the file that an id names, so the copy never has the original's."""
    id = store.new_id(output or "")
    return store.new_id() if id in saved.name else id


def _fit(
    saved: Saved, dialect: Dialect, entries: Sequence[SavedMessage], model: str, options: RepairOptions
) -> Fitted:
    result, replacements = fit(dialect, entries, model, options)
    return replace(result, changes=saved.session.own_changes + result.changes), replacements
