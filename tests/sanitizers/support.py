"""Sends one request through the rules, and holds the result to the promises that every repair keeps."""

import json
import re
from dataclasses import dataclass, replace

from fairlead.proxy import Result
from fairlead.proxy.engine.plan import Plan
from fairlead.sanitizers.apis import profile_for
from fairlead.sanitizers.model.parts import Part
from tests.running import run
from tests.standin import check

MARK, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}


class Note:
    """Equal to any note of Fairlead's that has these words, so that tests don't fix the wording."""

    def __init__(self, words=""):
        self.words = words

    def __eq__(self, text):
        return isinstance(text, str) and text.startswith("[fairlead: ") and self.words in text

    def __repr__(self):
        return f"Note({self.words!r})"


def note(wire, words=""):
    return wire.text(Note(words))


def marked(part, mark=MARK):
    return {**({"type": "text", "text": part} if isinstance(part, str) else part), "cache_control": mark}


def changed(entry, **fields):
    """It stays the kind of entry that it was."""
    return type(entry)({**entry, **fields})


def refusing(*nodes):
    """The lesson that these blocks, texts or signatures were refused."""
    return {"refused_blocks": frozenset(Part(node=node).fingerprint for node in nodes)}


def fenced(text):
    """What stands inside the fence."""
    return re.fullmatch(r"\[fairlead: .*?\]\n(`{3,})\n(.*)\n\1", text, re.DOTALL)[2]


@dataclass
class Mended:
    wire: object
    result: Result

    @property
    def body(self):
        return json.loads(self.result.body)

    @property
    def history(self):
        return self.body[self.wire.history_key]

    @property
    def changes(self):
        """Each as "rule action path", and then "lossy" if it is."""
        return [f"{c.rule} {c.action} {c.path}{' lossy' * c.lossy}" for c in self.result.changes]

    @property
    def seen(self):
        """Fails unless the provider accepts the request."""
        return check(self.wire.name, self.result.body, model=self.wire.model)


def mend(wire, *turns, on=(), mode="enforce", profile=None, **fields):
    """`on` names rules that a refusal has turned on. `profile` holds limits and lessons."""
    plan = Plan(replace(profile_for(wire.name), rules_on=frozenset(on), **profile or {}), mode=mode)
    raw = json.dumps(wire.request(*turns, **fields)).encode()
    result = run(raw, wire.name, plan).result
    assert result.failures == ()
    assert all(change.path for change in result.changes)
    assert (result.body is raw) == (not result.changes)
    assert run(result.body, wire.name, plan).result.changes == ()
    return Mended(wire, result)


def mend_between(wire, *turns, **options):
    """The turns follow a prompt, so they start at index 1, and another prompt follows them."""
    return mend(wire, wire.user("ask"), *turns, wire.user("next"), **options)
