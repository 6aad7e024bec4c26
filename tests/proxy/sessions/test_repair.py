import json
import random
from pathlib import Path

import pytest

from tests.agents.drivers import OPENCODE_PART, PICTURE
from tests.agents.model import prose
from tests.proxy.sessions import samples
from tests.proxy.sessions.samples import KNOT, PROMPTS, SAMPLES, item, lines, said, text, transcript
from tests.standin import media

NOVELTY = {"type": "novelty", "since": "tomorrow"}


def test_a_rollout_is_repaired_in_its_rows_and_in_its_compaction(user):
    poisoned = said("user", "Look.", OPENCODE_PART)
    compacted = {"replacement_history": [poisoned], "replacement_history_metadata": [{"n": 1}]}
    rows = [*samples.codex(), {"type": "compacted", "payload": compacted}, NOVELTY, item(poisoned)]

    report = user.repair(user.save(rows))

    places = [(change["line"], change["path"]) for change in report["changes"]]
    assert places == [(14, "payload.replacement_history.0.content.1"), (16, "payload.content.1")]
    copy = [json.loads(line) for line in Path(report["output"]).read_text().splitlines()]
    assert copy[0]["payload"]["id"] == report["id"] != samples.ID
    assert copy[1:13] == rows[1:13] and copy[14] == NOVELTY and "prt_01" not in json.dumps(copy)


def test_a_pdf_in_a_rollout_becomes_text_and_that_is_reported(user):
    pdf = OPENCODE_PART | {
        "mime": "application/pdf",
        "url": media.data_url(media.pdf(text="Depths"), "application/pdf"),
    }

    report = user.repair(user.save([*samples.codex(), item(said("user", "Read.", pdf))]))

    copy = Path(report["output"]).read_text()
    assert "Depths" in copy and "input_file" not in copy
    assert [omission["places"] for omission in report["left_out"]] == [["line 14: payload"]]


def test_an_export_stays_an_export_with_ids_of_its_own(user):
    (document,) = samples.opencode()
    parts = document["messages"][1]["parts"]
    parts[-1]["state"]["attachments"][0]["url"] = media.data_url(KNOT, "image/png")
    parts.insert(1, NOVELTY)

    report = user.repair(user.save(json.dumps(document, indent=2)))

    assert [(change["path"], change["rule"]) for change in report["changes"]] == [
        ("messages.1", "media-label")
    ]
    copy = json.loads(Path(report["output"]).read_text())
    mended = copy["messages"][1]["parts"]
    assert [part["type"] for part in mended] == [part["type"] for part in parts]
    assert mended[-1]["state"]["attachments"][0]["mime"] == "image/jpeg" and mended[1]["since"] == "tomorrow"
    ids = [message["info"]["id"] for message in copy["messages"]]
    assert (
        ids == sorted(set(ids)) and "m1" not in ids and f"--session {copy['info']['id']}" in report["resume"]
    )


@pytest.mark.parametrize("as_document", [False, True])
def test_a_chat_is_repaired_in_either_of_its_forms(user, as_document):
    header = {"sessionId": samples.ID, "projectHash": "0"}
    messages = [
        {"id": "1", "type": "user", "content": [{"text": "Look."}, OPENCODE_PART]},
        {"id": "2", **NOVELTY},
    ]

    report = user.repair(user.save([header | {"messages": messages}] if as_document else [header, *messages]))

    assert [change["path"] for change in report["changes"]] == ["messages.0." * as_document + "content.1"]
    copy = Path(report["output"]).read_text()
    assert "inlineData" in copy and "tomorrow" in copy and samples.ID not in copy


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("seed", range(5))
def test_a_shrunk_copy_fits_and_needs_no_second_repair(user, name, seed):
    dice, messages = random.Random(seed), []
    for turn in range(dice.randint(2, 9)):
        messages.append(("user", f"Prompt {turn}."))
        for id in (f"t{turn}s{step}" for step in range(dice.randint(1, 4))):
            call = {"type": "tool_use", "id": id, "name": "Read", "input": {}}
            messages.append(("assistant", [text(prose(400, id)), call]))
            messages.append(("user", [{"type": "tool_result", "tool_use_id": id, "content": prose(400, id)}]))
    file = user.convert(user.save(transcript(*messages)), name)["output"]

    copy = user.repair(file, "--budget-tokens", 1500)["output"]

    again = user.report("check", copy)
    assert again["changes"] == [] and again["tokens_in"] <= 1500
    assert f"Prompt {turn}." in user.seen(copy).said("user")


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_how_a_file_was_saved_changes_nothing(user, name, encoding):
    clean = lines(SAMPLES[name]())
    saved = f"\n{clean}".replace("\n", "\r\n \r\n").encode(encoding)

    assert user.seen(user.save(saved)).pieces == user.seen(user.save(clean)).pieces
    assert user.repair(user.save(saved))["skipped_lines"] == []


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_a_last_line_that_was_cut_inside_a_character_is_skipped(user, name):
    rows = SAMPLES[name]()
    file = user.save((lines(rows) + '{"text": "é').encode()[:-1])

    status, _, err = user.run("check", file)

    assert status == 0 and f"line {len(rows) + 1} is cut short" in err
    assert user.convert(file, "opencode")["skipped_lines"] == [len(rows) + 1]
    assert PROMPTS[1] in (seen := user.seen(file)).text and PICTURE in seen.images


@pytest.mark.parametrize("command", [["check"], ["convert", "--to", "codex"]])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"messages": [{"id": 1, "body": "Hello."}]}', "session of Claude Code, Codex"),
        ('{"level": "info"}\n{"level": "warning"}\n', "session of Claude Code, Codex"),
        (lines(samples.opencode())[:-30], "not valid JSON"),
        (lines(samples.codex()[:1]), "has no messages"),
    ],
    ids=range(4),
)
def test_another_file_is_refused_by_name(user, command, content, cause):
    status, _, err = user.run(*command, user.save(content), "--output", "copy")
    assert status == 2 and "saved0: " in err and cause in err and not Path("copy").exists()


def _nodes(value):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield value, key
        yield from _nodes(child)


@pytest.mark.parametrize("sample", [*SAMPLES.values(), samples.opencode2])
def test_a_value_of_the_wrong_type_never_crashes_it(user, sample):
    dice = random.Random(sample.__name__)
    for _ in range(25):
        rows = json.loads(json.dumps(sample()))
        for holder, key in dice.sample(list(_nodes(rows)), 3):
            holder[key] = dice.choice([None, 7, "", "x", [], {}, [None], [[]], {"type": []}])
        file = user.save(rows)
        assert user.run("check", file, "--output", "copy")[0] in (0, 2)
        assert user.run("convert", file, "--to", dice.choice(list(SAMPLES)), "--output", "copy")[0] in (0, 2)


@pytest.mark.parametrize("remains", ['{"type": "assistant", "uuid": "u1", "mess\n', ""])
def test_a_lost_row_does_not_take_the_older_turns_with_it(user, remains):
    turns = [("user", "First."), ("assistant", "Lost."), ("assistant", "Kept."), ("user", "Second.")]
    first, _, *rest = samples.transcript(*turns)
    file = user.save(samples.lines([first]) + remains + samples.lines(rest))

    report = user.repair(file)

    assert [(change["rule"], change["path"]) for change in report["changes"]] == [
        ("broken-chain", "parentUuid")
    ]
    assert user.report("check", report["output"])["changes"] == []
    for path in (file, report["output"]):
        assert user.seen(path).said("user") == "First.\nSecond.\nGo on."


def test_lines_may_end_in_a_bare_carriage_return(user):
    text = samples.lines(samples.codex())
    assert user.seen(user.save(text.replace("\n", "\r"))).text == user.seen(user.save(text)).text
