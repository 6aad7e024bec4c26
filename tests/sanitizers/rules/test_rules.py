"""One harness for every rule. UPDATE_SNAPSHOTS=1 writes `snapshots.txt` anew; read its diff."""

import base64
import io
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pypdf
import pytest
from PIL import Image

from fairlead.proxy import UnreadableRequest
from fairlead.proxy.cli import main
from fairlead.proxy.engine.plan import Plan
from fairlead.sanitizers.apis import profile_for
from fairlead.sanitizers.rules import RULE_NAMES, RULES, reference
from tests.running import run
from tests.sanitizers.rules.cases import CASES
from tests.standin import Quirks, refusal_of

SNAPSHOTS = Path(__file__).with_name("snapshots.txt")
each_rule = pytest.mark.parametrize("name", CASES)


def project(name, body, mode="enforce", **more):
    case = CASES[name]
    profile = replace(profile_for(case.wire.name), rules_on=frozenset({name}), **case.profile, **more)
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    return raw, run(raw, case.wire.name, Plan(profile, mode=mode)).result


def test_every_rule_has_a_case():
    assert sorted(CASES) == sorted(RULE_NAMES)


@each_rule
def test_it_mends_the_request_once(name):
    case = CASES[name]
    _, result = project(name, case.broken)
    assert name in {change.rule for change in result.changes}
    assert not result.failures
    assert refusal_of(case.wire.name, result.body, Quirks(server=case.server), model=case.wire.model) is None
    assert project(name, result.body)[1].changes == ()


@each_rule
def test_it_leaves_the_near_miss_alone(name):
    raw, result = project(name, CASES[name].near_miss)
    assert (result.changes, result.failures) == ((), ())
    assert result.body is raw


@each_rule
def test_it_can_be_switched_off(name):
    try:
        _, result = project(name, CASES[name].broken, rules_off=frozenset({name}))
    except UnreadableRequest:
        assert name == "lone-surrogate"
    else:
        assert name not in {change.rule for change in result.changes}


@each_rule
def test_the_modes(name):
    _, enforced = project(name, CASES[name].broken)
    raw, reported = project(name, CASES[name].broken, mode="report")
    assert reported.body is raw
    assert [change.to_dict() for change in reported.changes] == [
        change.to_dict() for change in enforced.changes
    ]
    _, lossless = project(name, CASES[name].broken, mode="lossless")
    assert not any(change.lossy for change in lossless.changes)
    assert (lossless.body == enforced.body) == (not any(change.lossy for change in enforced.changes))


def test_the_snapshots():
    text = "\n".join(map(snapshot, CASES))
    if os.environ.get("UPDATE_SNAPSHOTS"):
        SNAPSHOTS.write_text(text, encoding="utf-8")
    assert text.splitlines() == SNAPSHOTS.read_text(encoding="utf-8").splitlines()


def snapshot(name):
    case = CASES[name]
    _, result = project(name, case.broken)
    body = json.loads(result.body)
    lines = [f"== {name}"]
    lines += [
        f"{c.rule} {c.action} {'lossy' if c.lossy else 'lossless'} {c.path}: {c.reason}"
        for c in result.changes
    ]
    lines += [f"  {shown(entry)}" for entry in body.pop(case.wire.history_key)]
    lines += [
        f"  {key}: {shown(body.get(key))}"
        for key in {**case.broken, **body}
        if key != case.wire.history_key and body.get(key) != case.broken.get(key)
    ]
    return "\n".join([*lines, ""])


def shown(value):
    """Files are described, and refs hidden, since their bytes depend on the libraries that made them."""
    text = re.sub(r"ref [0-9a-f]{12}", "ref …", json.dumps(value, ensure_ascii=False))
    return re.sub(
        r"(?:iVBOR|/9j/|UklGR|JVBER)[A-Za-z0-9+/=]+",
        lambda found: described(base64.b64decode(found[0])),
        text,
    )


def described(data):
    if data.startswith(b"%PDF"):
        reader = pypdf.PdfReader(io.BytesIO(data))
        return f"<PDF {len(reader.pages)}{' encrypted' * reader.is_encrypted}>"
    image = Image.open(io.BytesIO(data))
    return f"<{image.format} {image.width}x{image.height}>"


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule.on_refusal], ids=lambda rule: rule.name)
def test_a_rule_answers_the_errors_that_it_quotes(rule):
    (entry,) = [entry for entry in reference.entries() if entry.name == rule.name]
    assert [error for error in entry.errors if not re.search(rule.on_refusal, error, re.IGNORECASE)] == []


def test_the_reference_page_is_current(capsys):
    assert all(entry.summary for entry in reference.entries())
    assert main(["rules", "--markdown"]) == 0
    assert capsys.readouterr().out == (Path(__file__).parents[3] / "docs/rules.md").read_text(
        encoding="utf-8"
    )


def test_an_error_finds_its_rule(capsys):
    assert main(["rules", "--json", "WITH A LENGTH OF 9"]) == 0
    assert [entry["name"] for entry in json.loads(capsys.readouterr().out)] == ["nine-character-ids"]
    assert main(["rules"]) == 0
    listing = capsys.readouterr().out
    assert all(f"{name}  (" in listing for name in RULE_NAMES)
    assert main(["rules", "no such words"]) == 2


def test_an_error_finds_its_rule_when_docstrings_are_stripped():
    code = (
        "import fairlead.sanitizers.rules.reference as r; print(*r.rules_that_quote('invalid base64 data'))"
    )
    found = subprocess.run(
        [sys.executable, "-OO", "-B", "-c", code], capture_output=True, text=True, check=True
    )
    assert "unusable-attachment" in found.stdout.split()
