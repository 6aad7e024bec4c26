"""`repair`, as a program uses it."""

import json
import subprocess
import sys

import pytest

from fairlead.budget import ladder
from fairlead.proxy import UnreadableRequest, repair
from fairlead.sanitizers.rules import foreign, pairing
from tests.histories.long import turns
from tests.standin import check, media
from tests.standin.wire import WIRES

A = WIRES["anthropic"]
FILE = {"type": "file", "mime": "image/png", "url": media.data_url(media.png())}


def test_it_takes_bytes_text_or_a_dict_and_tells_the_dialect(wire):
    body = wire.request(wire.user("Grüße \ud83d", FILE), system="s")
    before = json.dumps(body)
    for form in (body, before, before.encode(), json.dumps(body, ensure_ascii=False)):
        result = repair(form)
        assert result.dialect == wire.name
        assert check(wire.name, result.body, model=wire.model).images == [media.png()]
    assert json.dumps(body) == before


def test_numbers_and_unknown_fields_survive_an_edit():
    raw = json.dumps(
        A.request(A.user("a", FILE) + A.exchange("c|1", "ok", input={"n": "N"}), future="N")
    ).encode()
    numbers = b"[1.10,1e400,-0.0,1180591620717411303424]"
    assert repair(raw.replace(b'"N"', numbers)).body.count(numbers) == 2


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not valid JSON"),
        (b"[]", "not an object"),
        (b'{"model": "m"}', '"messages"'),
        (b'{"messages": ["\xff"]}', "UTF-8"),
        (b'{"messages":' + b"[" * 100_000, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_says_why(body, cause):
    with pytest.raises(UnreadableRequest, match=cause):
        repair(body)


@pytest.mark.parametrize(
    "argument", [{"dialect": "openai"}, {"mode": "strict"}, {"provider": "aws"}, {"budget_tokens": 0}]
)
def test_a_bad_argument_is_named(argument):
    with pytest.raises(ValueError, match=next(iter(argument))):
        repair(A.request(A.user("a")), **argument)


def explode(*_, **__):
    raise KeyError("<private>")


def test_a_rule_that_raises_costs_only_its_own_edits(monkeypatch):
    monkeypatch.setattr(foreign, "is_sendable", explode)
    monkeypatch.setattr(pairing, "_gather", explode)
    result = repair(A.request(A.user("raises", FILE, ""), A.assistant(A.call("c1"))))
    assert [change.rule for change in result.changes] == ["blank-text"]
    assert json.loads(result.body)["messages"] == A.user("raises", FILE) + A.assistant(A.call("c1"))
    assert {"foreign-part", "unanswered-call"} <= {line.split()[1] for line in result.failures}
    assert "private" not in str(result.failures)


def test_a_ladder_that_raises_leaves_the_repairs(monkeypatch):
    monkeypatch.setattr(ladder.Ladder, "cut", explode)
    result = repair(A.request(A.user("no ladder", FILE), turns(A, 5)), budget_tokens=500)
    assert ([change.rule for change in result.changes], len(result.failures)) == (["foreign-part"], 1)


def test_it_imports_nothing_heavy():
    program = "import sys; from fairlead.proxy import repair; repair({'messages': []}); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "fairlead.budget.ladder" in loaded
    assert not {"aiohttp", "pydantic", "sqlalchemy", "structlog", "pyvips", "PIL", "pypdfium2"} & set(loaded)
