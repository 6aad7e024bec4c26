"""An agent is one module and one entry in `AGENTS`. This module is such an agent."""

import json
from pathlib import Path

import pytest

from fairlead.proxy.agents import AGENTS, overflow_habits
from fairlead.proxy.agents.agent import Agent, Habits
from fairlead.proxy.agents.files import as_lines
from fairlead.proxy.agents.saved import Listed, SavedMessage, SavedSessions, Session
from fairlead.proxy.agents.turns import read_turn
from fairlead.sanitizers.apis import APIS
from tests.agents.drivers import OPENCODE_PART
from tests.proxy.sessions import samples

CHAT = APIS["chat"].dialect


class ToyLog(Session):
    dialect, model = CHAT, "toy"

    def __init__(self, rows):
        self.entries = [SavedMessage(row.fields["toy"], f"{row.place}: toy") for row in rows]

    def turns(self):
        return (read_turn(CHAT, entry.message, entry.place) for entry in self.entries)

    def rewritten(self, replacements, id):
        return as_lines({"toy": message} for new in replacements for message in new.messages)


class ToySessions(SavedSessions):
    def open(self, rows):
        return ToyLog(rows) if rows and "toy" in rows[0].fields else None

    def sessions(self):
        return [Listed.of_file(file.stem, file) for file in self.agent.cwd.glob("*.toy")]

    def find(self, id):
        return self.file(id) if self.file(id).exists() else None

    def dialect(self, model):
        return CHAT

    def write(self, messages, id, model):
        return as_lines({"toy": message} for message in messages)

    def file(self, id):
        return self.agent.cwd / f"{id}.toy"

    def resume(self, id, file):
        return f"toy {file or id}"


class Toy(Agent):
    name, title, store = "toy", "Toy", ToySessions
    habits = Habits("x-toy", "toy/", {400: "too long"})

    def survey(self):
        return [self.variable("TOY_URL", "https://toy.example/v1")]

    def lasting(self, origin):
        return f"export TOY_URL={origin}/v1"


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(AGENTS, Toy.name, Toy)


def test_it_is_pointed_checked_and_known_by_its_requests(fairlead, user):
    user.install("toy")

    assert (
        fairlead("env", "toy", "--url", "http://127.0.0.1:9")[1] == "export TOY_URL=http://127.0.0.1:9/v1\n"
    )
    assert "goes straight to toy.example" in fairlead("doctor", "--offline", "--port", 0)[1]
    assert overflow_habits({"user-agent": "toy/1.0"}).summarises_after(400, "It is too long.")


def test_its_sessions_are_written_listed_repaired_and_read(fairlead, user):
    def report(*words):
        status, out, err = fairlead(*words, "--json")
        assert status == 0, err
        return json.loads(out)

    there = report("convert", user.write("old.jsonl", samples.lines(samples.claude())), "--to", "toy")
    with open(there["output"], "a") as file:
        file.write(json.dumps({"toy": {"role": "user", "content": [OPENCODE_PART]}}))

    assert [(found["id"], found["prompt"]) for found in report("sessions")] == [
        (there["id"], samples.PROMPTS[0])
    ]
    assert [change["rule"] for change in report("check", "--last")["changes"]] == ["foreign-part"]
    assert "Ropes é." in Path(report("convert", there["id"], "--to", "codex")["output"]).read_text()
