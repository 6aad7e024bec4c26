"""Targets for the way from a request's bytes to the bytes that are sent."""

import contextlib
import itertools
import json
import random
from dataclasses import replace
from unittest.mock import patch

from fairlead.proxy import Unfittable, UnreadableRequest, repair
from fairlead.proxy.engine import splitting as split
from fairlead.proxy.engine.plan import Plan
from fairlead.proxy.engine.workspace import Lru, Workspace
from fairlead.sanitizers.apis import profile_for
from fairlead.sanitizers.rules import RULES
from tests.fuzz.choices import Choices
from tests.histories.faults import ForeignAuthor
from tests.running import run
from tests.sanitizers.rules.cases import CASES
from tests.standin.wire import DIALECTS, WIRES

BUDGETS = (None, 40, 300, 1500)
MODES = ("enforce", "enforce", "lossless", "report")
LEARNED = [rule.name for rule in RULES if rule.on_refusal]
SWITCHES = (frozenset(), frozenset(LEARNED), frozenset(LEARNED[::2]), frozenset(LEARNED[1::2]))
LIMITS = (
    {},
    {"images": False, "pdfs": False},
    {"max_text_chars": 200, "max_arguments_chars": 20, "max_tool_id_chars": 9, "max_tool_name_chars": 3},
    {"max_messages": 4, "max_media": 1, "max_cache_marks": 1, "media_in_results": False},
    {"max_request_bytes": 2000, "many_images": 1, "many_images_side": 10, "blank_text": False},
)
_strangers = itertools.count(1)


def body(data):
    """Any bytes, through the library."""
    choices, raw = Choices(data[:2]), data[2:]
    dialect, budget = choices.pick((*DIALECTS, None)), choices.pick(BUDGETS)
    with contextlib.suppress(UnreadableRequest, Unfittable):
        _assert_sound(repair(raw, dialect, budget_tokens=budget), raw)


def bodies():
    for number, case in enumerate(CASES.values()):
        yield bytes([DIALECTS.index(case.wire.name), number]) + json.dumps(case.broken).encode()


def history(data):
    """A careless conversation with further damage. Its earlier requests must not change how it comes out."""
    choices, author = Choices(data[:96]), Choices(data[96:])
    wire = choices.pick(list(WIRES.values()))
    profile = replace(
        profile_for(wire.name, None, wire.model), rules_on=choices.pick(SWITCHES), **choices.pick(LIMITS)
    )
    plan = Plan(profile, wire.model, choices.pick(BUDGETS), choices.pick(MODES))
    if choices.below(2):
        tree = ForeignAuthor(author.below, wire, bulky=True, novel=True).write().body()
    else:
        tree = author.pick(list(CASES.values())).broken
    tree = json.loads(json.dumps(tree))
    for _ in range(choices.below(8)):
        choices.damage(tree)

    def send(tree, caller):
        raw = json.dumps(tree).encode()
        with contextlib.suppress(UnreadableRequest):
            result = run(raw, wire.name, plan, caller).result
            _assert_sound(result, raw)
            return result.body, [change.to_dict() for change in result.changes], result.tokens_sent

    regular, stranger = str(next(_strangers)), str(next(_strangers))
    if isinstance(entries := tree.get(wire.history_key), list):
        send(tree | {wire.history_key: entries[: choices.below(len(entries) + 1)]}, regular)
    assert send(tree, regular) == send(tree, regular) == send(tree, stranger), "warm differs from cold"


def choices():
    return (random.Random(seed).randbytes(400) for seed in range(60))


def _assert_sound(result, raw):
    assert result.failures == ()
    assert result.changes or result.body is raw
    if result.body is not raw:
        assert isinstance(json.loads(result.body.decode(), parse_int=str), dict)


def splitting(data):
    """Several bodies, apart at NUL. Blocks are tiny, so that each meets what the others left in memory."""
    space = Workspace(Lru(1 << 20), 1)
    for raw in data.split(b"\0")[:4]:
        with patch.object(split, "_BLOCK", 8):
            try:
                found = split.split(raw, "messages", space)
            except (ValueError, RecursionError):
                found = None
        try:
            expected = _strictly(raw)
        except UnicodeError:
            continue  # Text is checked later, when a message is decoded.
        except (ValueError, RecursionError):
            expected = None
        assert (found is not None) == isinstance(expected, dict)
        if found is not None:
            assert list(found.fields) == list(expected)
            assert found.has_history == isinstance(expected.get("messages"), list)
            fields = {name: _strictly(bytes(value)) for name, value in found.fields.items()}
            if found.has_history:
                spans = zip(found.starts, found.ends, strict=True)
                fields["messages"] = [_strictly(bytes(found.array[start:end])) for start, end in spans]
            assert fields == expected


def _strictly(raw):
    def refuse(name):
        raise ValueError(name)

    def whole(pairs):
        json.dumps(pairs, ensure_ascii=False).encode()  # Half a character raises.
        return dict(pairs)

    return json.loads(
        raw.decode(), parse_constant=refuse, parse_float=str, parse_int=str, object_pairs_hook=whole
    )


def pairs():
    start = b'{"model":"m","messages":[{"role":"user","content":"a, [b]"}, 12345678 ,"x\\"y",[1,[2]],\n1.5e3'
    ends = (b"]}", b'0,{"a":null}],"z":[]}', b'],"messages":[7]}', b',true],"tools":{"messages":[1]}}')
    nested = b'{"tools":{' + start[13:] + b']},"messages":[1,2]}'
    for one, other in itertools.permutations([nested, *(start + end for end in ends)], 2):
        yield one + b"\0" + other
