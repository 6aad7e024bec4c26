"""`fairlead check` on Claude Code's transcripts. tests/agents resumes the copies with the real thing."""

import json
import random
import uuid

import pytest

from fairlead.proxy.cli import main
from tests.agents.drivers import OPENCODE_PART, PICTURE
from tests.standin import check

SESSION = "5b28480a-e4d6-4594-9918-e6cdb6676356"


class Transcript:
    def __init__(self):
        self.rows = [{"type": "queue-operation", "sessionId": SESSION}]
        self.leaf = None

    def add(self, kind, content=None, reply=None, **fields):
        """Returns the line's number."""
        row = {"type": kind, "uuid": f"u{len(self.rows) + 1}", "parentUuid": self.leaf, "sessionId": SESSION}
        if content is not None:
            row["message"] = {"role": kind, "content": content}
        if kind == "assistant":
            row["message"] |= {"id": reply or row["uuid"], "model": "claude-opus-5-5"}
        self.rows.append(row | fields)
        self.leaf = row["uuid"]
        return len(self.rows)

    def text(self):
        return "".join(json.dumps(row) + "\n" for row in self.rows)


def text(words):
    return {"type": "text", "text": words}


def call(id):
    return [{"type": "tool_use", "id": id, "name": "Read", "input": {}}]


def result(id, *content):
    return [{"type": "tool_result", "tool_use_id": id, "content": list(content) or "Done."}]


def resumed(copy):
    """What the model sees when the links are followed back from the last row."""
    rows = [json.loads(line) for line in copy.split("\n") if line.endswith("}")]
    by_uuid = {row["uuid"]: row for row in rows if "uuid" in row}
    assert {row["parentUuid"] for row in by_uuid.values()} <= {None, *by_uuid}
    messages, row = [{"role": "user", "content": "Go on."}], list(by_uuid.values())[-1]
    while row:
        if "message" in row:
            messages.insert(0, {"role": row["type"], "content": row["message"]["content"]})
        row = by_uuid.get(row["parentUuid"])
    return check("anthropic", {"model": "claude-opus-5-5", "max_tokens": 9, "messages": messages})


@pytest.fixture
def checked(tmp_path, capsys):
    def checked(content, *flags):
        original, copy = tmp_path / f"{SESSION}.jsonl", tmp_path / "copy.jsonl"
        original.write_text(content)
        assert main(["check", str(original), "--json", "--output", str(copy), *flags]) == 0
        assert original.read_text() == content
        changes = json.loads(capsys.readouterr().out)["changes"]
        return [(change["line"], change["rule"]) for change in changes], copy.read_text()

    return checked


def test_it_names_the_line_and_changes_no_other(checked):
    log = Transcript()
    log.add("user", "A line\u2028separator.", toolUseResult="half \ud83d")
    log.add("attachment")
    log.add("assistant", call("a"))
    line = log.add("user", result("a", OPENCODE_PART))

    changes, copy = checked(log.text() + '{"type": "user", "cut sho')

    assert changes == [(line, "foreign-part")] and resumed(copy).images == [PICTURE]
    *rows, cut, _ = copy.split("\n")
    rows = [json.loads(row) for row in rows]
    assert cut == '{"type": "user", "cut sho'
    assert [row | {"sessionId": SESSION} for row in rows[:-1]] == log.rows[:-1]
    # With the original's id, Claude Code would go on writing to the original.
    assert len({row["sessionId"] for row in rows} - {SESSION}) == 1


def test_only_what_would_be_sent_counts(checked):
    log = Transcript()
    log.add("user", [OPENCODE_PART])
    kept = log.add("user", [OPENCODE_PART])
    segment = {"headUuid": f"u{kept}", "tailUuid": f"u{kept}", "anchorUuid": f"u{kept + 2}"}
    log.add("system", parentUuid=None, compactMetadata={"preservedSegment": segment})
    summary = log.add("user", "Summary.")
    log.add("user", [OPENCODE_PART])
    log.add("user", "After a rewind.", parentUuid=f"u{summary}")
    log.add("assistant", [text("")], isApiErrorMessage=True)
    log.add("user", [OPENCODE_PART], isSidechain=True)

    assert checked(log.text())[0] == [(kept, "foreign-part")]


def test_parallel_calls_on_branches_are_no_fault(checked):
    log = Transcript()
    log.add("user", "Read both.")
    first = log.add("assistant", call("a"), reply="m")
    second = log.add("assistant", call("b"), reply="m")
    log.add("user", result("b"), parentUuid=f"u{second}")
    log.add("user", result("a"), parentUuid=f"u{first}")
    log.add("assistant", [text("Read. ")])

    assert checked(log.text())[0] == []


@pytest.mark.parametrize("seed", range(40))
def test_any_copy_is_acceptable_and_needs_no_second_repair(checked, seed):
    dice, log = random.Random(seed), Transcript()
    for turn in range(dice.randint(1, 12)):
        log.add("user", dice.choice([f"Prompt {turn}.", [text(f"Prompt {turn}."), OPENCODE_PART]]))
        id = dice.choice([f"call_{turn}", f"functions.Read:{turn}"])
        steps = [
            ("assistant", [text(dice.choice(["", "Words. " * 300]))]),
            ("attachment", None),
            ("assistant", call(id)),
            *[("user", result(id, text("Half \ud83d. " * 200)))] * dice.choice([1, 1, 2]),
        ]
        for kind, content in steps:
            if dice.random() < 0.8:
                log.add(kind, content)
    flags = dice.choice([(), ("--budget-tokens", "1500")])

    _, copy = checked(log.text(), *flags)

    assert f"Prompt {turn}." in resumed(copy).text
    assert checked(copy)[0] == []


def test_a_folder_gets_a_new_session_and_the_original_is_never_the_output(tmp_path, capsys):
    log = Transcript()
    log.add("user", [OPENCODE_PART])
    (original := tmp_path / f"{SESSION}.jsonl").write_text(log.text())
    (tmp_path / "link").symlink_to(original)

    assert main(["check", str(original), "--output", str(tmp_path / "link")]) == 2
    assert main(["check", str(original), "--output", str(tmp_path)]) == 0

    (copy,) = set(tmp_path.glob("*.jsonl")) - {original}
    assert original.read_text() == log.text() and copy.stat().st_mode & 0o077 == 0
    assert json.loads(copy.read_text().split("\n")[0])["sessionId"] == str(uuid.UUID(copy.stem))
    assert f"claude --resume {copy}" in capsys.readouterr().out
