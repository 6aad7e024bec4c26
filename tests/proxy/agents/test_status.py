"""`fairlead status`."""

import asyncio
import io
import json
import os
import re
import subprocess
import sys

import pytest

from fairlead.budget.report import LadderReport
from fairlead.proxy.audit.reading.latest import latest_records
from fairlead.proxy.audit.stored import StoredRecord
from fairlead.proxy.running.status import Asker, current_request, facts_of
from tests.serving import wait_for
from tests.standin.client import post
from tests.standin.wire import WIRES

WIRE = WIRES["anthropic"]
LATER = [each for n in range(4) for each in (WIRE.assistant(f"reply {n}"), WIRE.user(f"prompt {n}"))]
LONG = WIRE.request(WIRE.user("Read it."), WIRE.exchange("call_1", "row\n" * 9000), *LATER)
SHORT = WIRE.request(WIRE.user("Hello."))


@pytest.fixture
def proxy(start_proxy, user):
    proxy = start_proxy(budget_tokens=1500)
    user.env["FAIRLEAD_DATA_DIR"] = str(proxy.services.settings.data_dir)
    return proxy


@pytest.fixture
def status(fairlead, monkeypatch):
    def status(*words, told=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(told.encode())))
        code, output, error = fairlead("status", *words)
        return error if code else output

    return status


async def send(proxy, body, session="one"):
    count = len(proxy.records) + 1
    await post(proxy.url, WIRE, body, headers={"x-claude-code-session-id": session})
    stored = proxy.services.audit.database
    await asyncio.to_thread(wait_for, lambda: len(latest_records(stored)) == count, "the record")
    return proxy.record(count)


async def test_it_says_what_the_newest_conversation_lost_or_nothing(proxy, status, user):
    assert status() == "" and json.loads(status("--json"))["conversation"] is None
    record = await send(proxy, LONG)

    line = status()

    assert re.fullmatch(r"fairlead: [\d.]+k → [\d.]+k? tokens, 1 output (cleared|trimmed)\n", line)
    facts = json.loads(status("--json"))
    assert (facts["tokens_before"], facts["conversation"]) == (
        record.ladder.tokens_before,
        record.conversation,
    )
    # The config may say where the store is.
    config = user.write("own.toml", f"data_dir = {json.dumps(user.env.pop('FAIRLEAD_DATA_DIR'))}")
    assert (status(), status("--config", config)) == ("", line)

    await send(proxy, SHORT)

    assert status("--config", config) == ""
    usage = {"input_tokens": 2, "cache_read_input_tokens": record.usage.input_tokens - 2}
    told = json.dumps({"session_id": "one", "context_window": {"current_usage": usage}})
    assert status("--config", config, told=f"\ufeff{told}\r\n") == line


async def test_it_takes_the_session_from_claude_code(proxy, status):
    await send(proxy, LONG, "one")
    await send(proxy, SHORT, "two")

    assert "1 output" in status(told='{"session_id": "one"}') == status("--session", "one")
    assert status(told='{"session_id": "two"}') == status(told='{"session_id": "new"}') == ""


def record(conversation, **fields):
    plain = {"session": "one", "status": 200, "path": "/v1/messages", "model": "opus", "usage": None}
    return StoredRecord(**plain | fields, conversation=conversation)


def test_other_sessions_side_requests_counts_and_refusals_are_passed_over():
    records = [
        record("other", session="two"),
        record("unnamed", session=None),
        record("count", path="/v1/messages/count_tokens"),
        record("refused", status=400),
        record("title", model="haiku"),
        record("main"),
    ]
    asker = Asker.from_claude_code({"session_id": "one", "model": {"id": "opus[1m]"}, "context_window": None})

    assert current_request(records, asker).conversation == "main"
    assert current_request(records, Asker("three")) is None


def test_the_line_counts_every_loss_and_none_that_was_only_reported():
    def line(losses, **fields):
        return facts_of(record("main", lossy_count=sum(losses.values()), losses=losses, **fields))["line"]

    ladder = LadderReport(150_000, 1_212_000, 148_400, 0, 0, False, ())
    losses = {"drop-turns:dropped": 2, "refused-block:cleared": 1, "clear-outputs:cleared": 31}
    assert line(losses, ladder=ladder) == (
        "fairlead: 1.21M → 148k tokens, 31 outputs cleared, 2 turns dropped, 1 refused part cleared"
    )
    assert (
        line({"convert-image:repaired": 1, "many-images:repaired": 1})
        == "fairlead: 2 images scaled down or converted"
    )
    assert line({"long-text:trimmed": 1}) == "fairlead: 1 part trimmed by long-text"
    assert line({"tool-count:dropped": 2}, notes=["tools_left_out: a, b"]) == "fairlead: Tools left out: a, b"
    assert line(losses, ladder=ladder, mode="report") == ""


def test_bad_input_and_a_broken_store_are_named(status, user):
    assert "standard input must be" in status(told="{nonsense")
    user.write("data/fairlead/fairlead.db", "not a database, but long enough to be read as one")
    assert "fairlead.db: file is not a database" in status()


def test_it_loads_nothing_heavy_and_does_not_wait_for_a_silent_pipe(user):
    silent, held = os.pipe()
    command = [sys.executable, "-X", "importtime", "-m", "fairlead.proxy.cli", "status"]
    done = subprocess.run(command, stdin=silent, capture_output=True, text=True, env=user.env, timeout=60)
    os.close(silent)
    os.close(held)

    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, done.stdout) == (0, "") and not (user.home / "data").exists()
    assert "sqlite3" in loaded and not loaded & {"pydantic", "sqlalchemy", "aiohttp"}
