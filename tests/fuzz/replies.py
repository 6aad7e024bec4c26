"""Targets for what providers send: streams' openings, usage figures and refusals."""

import asyncio
import contextlib
import json
import random
from functools import cache

from fairlead.proxy.lessons.book import LessonBook
from fairlead.proxy.policy import Policy
from fairlead.proxy.recovery.refusal import Refusal, RequestText
from fairlead.proxy.wire.observers import Opening
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.framing import Unframed
from fairlead.sanitizers.rules import RULES
from tests import standin
from tests.fuzz.choices import Choices
from tests.fuzz.files import cut
from tests.histories.faults import ForeignAuthor
from tests.histories.long import turns
from tests.proxy.records.test_usage import observed
from tests.proxy.recovery.carrying import carry, target_of
from tests.sanitizers.rules.cases import CASES
from tests.standin import media, wordings
from tests.standin.cache import Usage
from tests.standin.replies import anthropic, bedrock, chat, gemini, invoke, responses
from tests.standin.replies.reply import Answer
from tests.standin.wire import DIALECTS, WIRES

TYPES = ("text/event-stream", "application/vnd.amazon.eventstream", "application/json")
STATUSES = (400, 200, 413, 422, 429, 500)
_loop = cache(asyncio.new_event_loop)


def opening(data):
    choices, stream = Choices(data[:2]), data[2:]
    content_type, step = choices.pick(TYPES[:2]), choices.below(256) + 1
    for chunks in ([stream], cut(stream, step)):
        reader = Opening(APIS["responses"].prelude, content_type)
        with contextlib.suppress(Unframed):
            settled = any(reader.feed(chunk) for chunk in chunks)
            assert reader.error is None or (settled and isinstance(reader.error, bytes))


def usage(data):
    choices, reply = Choices(data[:2]), data[2:]
    content_type, step = choices.pick(TYPES), choices.below(256) + 1
    results = [observed(chunks, content_type)[0] for chunks in ([reply], cut(reply, step))]
    # A broken AWS frame ends the watching, together with the whole frames in its chunk.
    assert results[0] == results[1] or content_type == TYPES[1]


def streams():
    wire = WIRES["chat"]
    seen = standin.check("chat", json.dumps(wire.request(wire.user("Hello."))).encode())
    answer = Answer(standin.Reply("Two words.", [standin.Call("read")]), seen, Usage(9, 5, 2), "model", 1)
    for shape in (anthropic, chat, responses, gemini, bedrock, invoke):
        head = bytes([TYPES.index(shape.STREAM_TYPE), 6])
        yield head + b"".join(shape.stream(answer))
        yield bytes([2, 6]) + json.dumps(shape.whole(answer)).encode()
        if hasattr(shape, "failure"):
            yield head + b"".join(shape.failure(standin.Refusal("Input is too long.")))


def refusal(data):
    """Whatever the provider says, recovery ends, raises nothing, and sends only JSON."""
    choices, said = Choices(data[:3]), data[3:]
    dialect, status = choices.pick(DIALECTS), choices.pick(STATUSES)
    body = _refused(dialect, choices.below(8))
    _loop().run_until_complete(_recover(body, dialect, Refusal(status, said)))


async def _recover(body, dialect, refusal):
    sent, book = [], LessonBook()

    def answer(raw):
        json.loads(raw.decode())
        sent.append(raw)
        # The third send is taken, so that something is learned.
        return None if len(sent) == 3 else refusal

    target = target_of(dialect, None, known=False)
    record, _ = await carry(body, target, Policy(), book, answer)
    assert len(sent) <= 24
    RequestText(body).loggable(refusal.message, ()).encode()
    # What was learned must not spoil the next request.
    await carry(body, target, Policy(), book, lambda _: None)
    assert not any("failed" in note for note in record.notes), record.notes
    json.dumps([each.lessons for each in record.attempts], ensure_ascii=False).encode()


@cache
def _refused(dialect, number):
    wire = WIRES[dialect]
    if number:
        return ForeignAuthor(random.Random(number).randrange, wire, novel=True).write().raw()
    first = wire.user("Look.", wire.image(media.png()), wire.document(media.pdf(2)))
    reply = wire.assistant(wire.thinking("Hm."), "I see.")
    return json.dumps(wire.request(first, reply, turns(wire, 3, chars=900), wire.user("And?"))).encode()


def refusals():
    said = [wording(900, 500, 100) for wording in wordings.OVERFLOW.values()]
    said += [standin.Refusal(message) for message, _ in wordings.TEXT_ONLY.values()]
    said += [standin.Refusal(error) for rule in RULES for error in rule.errors]
    seen = (standin.refusal_of(case.wire.name, json.dumps(case.broken).encode()) for case in CASES.values())
    said += map(standin.Refusal, filter(None, seen))
    for number, each in enumerate(said):
        payload = each.payload(DIALECTS[number % len(DIALECTS)])
        yield bytes([number % len(DIALECTS), 0, number % 256]) + json.dumps(payload).encode()
