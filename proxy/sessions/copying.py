"""Makes a new session of a saved one: repaired for its own agent, or converted for another.

A repair sends the file's own messages through the rules and the ladder, and writes them back in place. A
conversion does the same with messages that it writes afresh from the session's turns.
"""

import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import msgspec
import pybase64

from fairlead.proxy import Change, Result, UnreadableRequest
from fairlead.proxy.agents import files
from fairlead.proxy.agents.saved import Replacement, SavedMessage, SavedSessions, request_of
from fairlead.proxy.agents.turns import (
    LeftOut,
    is_prompt,
    joined,
    left_out_of,
    new_turn,
    note,
    quoted,
    read_turn,
    text_of,
    with_content,
    write_turn,
)
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import policy_of, provider_of
from fairlead.proxy.config.secrets import secret_sources
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.engine.library import as_bytes, default_engine
from fairlead.proxy.library import repair_under
from fairlead.proxy.masking.vault import sealing_key
from fairlead.proxy.policy import Policy, Target, limits_for
from fairlead.proxy.sessions import Saved
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import Object, without
from fairlead.sanitizers.media.attachments import bytes_of
from fairlead.sanitizers.media.jobs import Unusable
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Attachment, Part, Text, ToolResult
from fairlead.sanitizers.profiles import DialectName, Provider

# Of a session that is past a request's limits, this many are fitted. Few windows have room for more.
_NEWEST_TURNS = 30_000
# The tokens of the largest of the agents' system prompts, with its tools and a project's instructions.
_PREAMBLE = 30_000
_BROKEN_LINES = LeftOut("lines that are cut short, or no JSON object")
_OLDER_TURNS = LeftOut("older turns, since the session is past a request's limits")
# Fields that Fairlead does not know pass through it, so each message can carry its index.
_INDEX = "saved_index"
# A resumed conversation goes on, and the rules for a request's end must see that. A note starts no turn.
_GOES_ON = note("the session goes on")
_HELD_BACK = Text("(The newest prompt stands here.)")

_Fitted = tuple[Result, list[Replacement]]


@dataclass(frozen=True, slots=True)
class RepairOptions:
    """What the user's flags and config ask of the repair of a saved request or session."""

    policy: Policy
    provider: Provider | None = None
    secrets_key: str | None = field(default=None, repr=False)

    def repair(self, body: bytes | Object, dialect: DialectName | None, model: str | None) -> Result:
        return repair_under(self.policy, as_bytes(body), dialect, model, self.provider, self.secrets_key)

    def with_budget(self, tokens: int | None) -> Self:
        """Returns these options with one budget for every model."""
        models = tuple(replace(model, budget_tokens=None) for model in self.policy.models)
        return replace(self, policy=replace(self.policy, budget_tokens=tokens, models=models))


def options_from(settings: Settings) -> RepairOptions:
    """Returns the options of the default route. Raises UserError."""
    key = None if settings.secrets == "off" else sealing_key(settings)
    return RepairOptions(policy_of(settings, secret_sources(settings)), provider_of(settings), key)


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
    result, replacements = _fit(session.dialect, session.entries, session.model, options)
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

    budget = budget or _budget_for(target, model, options.policy)
    # No prompt cache is at stake, so a cut goes little deeper than it must.
    options = replace(options, policy=replace(options.policy, low_water=0.9)).with_budget(budget)

    def fitted() -> _Fitted:
        entries = [
            SavedMessage(message, turn.origin.path, verbatim=False)
            for turn in turns
            for message in write_turn(dialect, turn, model)
        ]
        return _fit(dialect, entries, model, options)

    try:
        result, replacements = fitted()
    except UnreadableRequest:
        if len(turns) <= _NEWEST_TURNS:
            raise
        read += _drop_older(turns)
        result, replacements = fitted()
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


def _budget_for(target: SavedSessions, model: str, policy: Policy) -> int:
    window = target.window(model)
    # A quarter of the window stays free for the next turn.
    room = max(window * 3 // 4 - _PREAMBLE, window // 4, 1)
    return min(room, limits_for(policy, Target(target.dialect(model).name), model)[1] or room)


def _drop_older(turns: list[Message]) -> list[Message]:
    """Keeps the opening, which may be a summary, and the newest turns. Returns what is left out."""
    start = len(turns) - _NEWEST_TURNS
    # No result is parted from its call.
    if turns[start].results:
        start += 1
    dropped = [_OLDER_TURNS.at(turn.origin.path) for turn in turns[1:start]]
    turns[1:start] = [new_turn("user", [note("older turns were left out")], turns[start].origin.path)]
    return dropped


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


def _fit(dialect: Dialect, entries: list[SavedMessage], model: str, options: RepairOptions) -> _Fitted:
    """There is a replacement for each entry, and each change's path is a place in the file."""
    result, replacements = fitted = _repair(dialect, entries, model, options)
    if not (result.ladder and result.budget):
        return fitted
    for index in reversed(range(len(entries))):
        if is_prompt(prompt := read_turn(dialect, entries[index].message)):
            left = read_turn(dialect, replacements[index].own or {})
            if len(left.attachments) < len(prompt.attachments):
                return _around_prompt(dialect, entries, index, model, options, result.budget) or fitted
            break
    return fitted


def _around_prompt(
    dialect: Dialect,
    entries: list[SavedMessage],
    at: int,
    model: str,
    options: RepairOptions,
    budget: int,
) -> _Fitted | None:
    """Fits the rest into the room that the newest prompt leaves, since its screenshot is the task."""
    alone, (prompt,) = _repair(dialect, entries[at : at + 1], model, options.with_budget(None))
    room = budget - alone.tokens_sent
    if room < 200:
        return None
    (stand_in,) = write_turn(dialect, new_turn("user", [_HELD_BACK]))
    others = [*entries[:at], replace(entries[at], message=stand_in), *entries[at + 1 :]]
    rest, replacements = _repair(dialect, others, model, options.with_budget(room))
    if replacements[at].own != stand_in:
        return None
    replacements[at].own = prompt.own
    before, after = rest.tokens_in + alone.tokens_in, rest.tokens_sent + alone.tokens_sent
    whole = replace(
        rest,
        changes=alone.changes + rest.changes,
        failures=alone.failures + rest.failures,
        ladder=rest.ladder and replace(rest.ladder, budget=budget, tokens_before=before, tokens_after=after),
        budget=budget,
        tokens_in=before,
        tokens_sent=after,
    )
    return whole, replacements


def _repair(dialect: Dialect, entries: list[SavedMessage], model: str, options: RepairOptions) -> _Fitted:
    messages = [entry.message | {_INDEX: index} for index, entry in enumerate(entries)]
    if not is_prompt(read_turn(dialect, entries[-1].message)):
        messages.append(write_turn(dialect, new_turn("user", [_GOES_ON]))[0] | {_INDEX: -1})
    result = options.repair(request_of(dialect, messages, model), dialect.name, model)
    if result.changes:
        messages = json.loads(result.body)[dialect.history_key]
    changes = tuple(_located(change, entries) for change in result.changes)
    return replace(result, body=b"", changes=changes), _replacements(dialect, messages, len(entries))


def _replacements(dialect: Dialect, messages: list[Object], count: int) -> list[Replacement]:
    """Rules also insert, split, move and drop messages. The replacements, in order, spell the new history."""
    replacements = [Replacement([], None, []) for _ in range(count)]
    current = -1
    for marked in messages:
        index, message = marked.get(_INDEX, current), without(marked, _INDEX)
        if marked.get(_INDEX) == -1:
            # A rule may have put results into it.
            added = [part for part in read_turn(dialect, message).parts if text_of([part]) != _GOES_ON.text]
            if added:
                replacements[-1].after += write_turn(dialect, new_turn("user", added))
        elif index > current:
            current = index
            replacements[index].own = message
        elif current < 0:
            replacements[0].before.append(message)
        else:
            replacements[current].after.append(message)
    return replacements


def _located(change: Change, entries: list[SavedMessage]) -> Change:
    if not (found := re.fullmatch(r"\w+\.(\d+)(.*)", change.path)):
        return change
    entry = entries[min(int(found[1]), len(entries) - 1)]
    # Gemini CLI saves a message's parts as its content.
    inner = re.sub(r"^\.parts", ".content", found[2]) if entry.verbatim else ""
    return msgspec.structs.replace(change, path=(entry.place + inner).replace(": .", ": ").removesuffix(": "))
