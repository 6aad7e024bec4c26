"""Files and folders as today's agents leave them, and what each agent makes of a conversion."""

import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from fairlead.proxy.compression import zstd
from tests.agents.drivers import PICTURE
from tests.agents.model import prose
from tests.proxy.sessions import samples
from tests.proxy.sessions.samples import KNOT, PROMPTS, image, item, said, text, transcript
from tests.standin import media


def step(id, *content):
    yield "assistant", [{"type": "tool_use", "id": id, "name": "Read", "input": {}}]
    yield "user", [{"type": "tool_result", "tool_use_id": id, "content": list(content)}]


def left_out(report):
    return {kind["what"]: kind["places"] for kind in report["left_out"]}


def test_opencode_2_goes_there_and_back(user):
    user.install("opencode", '[ "$1" = --version ] && echo opencode v2.2.5')
    there = user.convert(user.save(samples.opencode2()), "codex")
    back = user.convert(there["output"], "opencode", "--model", "anthropic/claude-opus-5-5")

    seen = user.seen(back["output"])
    assert seen.said("user").split("\n") == [*PROMPTS, "Go on."] and seen.images == [PICTURE, KNOT]
    assert seen.said("assistant") == "Reading.\nDone." and len(seen.calls) == len(seen.results) == 3
    assert len(there["left_out"]) == 2 and not back["left_out"] and not back["changes"]
    assert json.loads(Path(back["output"]).read_text())["messages"][0]["type"] == "user"
    assert back["resume"].startswith("opencode session import --standalone ")


@pytest.mark.parametrize("flags", [[], ["--budget-tokens", 600]])
def test_opencode_2_starts_at_its_summary_and_the_messages_that_it_kept(user, flags):
    (document,) = samples.opencode2()
    summary = {"id": "m7", "type": "compaction", "status": "completed", "metadata": {"keepID": "m5"}}
    document["messages"] += [
        summary | {"summary": "The gist."},
        {"id": "m8", "type": "user", "text": "Next."},
    ]
    document["messages"][5]["text"] += prose(2000, "long")

    seen = user.seen(user.repair(user.save([document]), *flags)["output"])

    assert seen.text.index("The gist.") < seen.text.index("Next.") and "Reading." not in seen.text
    assert seen.text.partition("The gist.")[2].count(prose(2000, "long")) == (0 if flags else 1)


def test_opencode_2_is_repaired_in_its_own_format(user):
    (document,) = samples.opencode2()
    document["messages"][2]["content"][-1]["state"]["content"][0]["uri"] = media.data_url(KNOT, "image/png")

    report = user.repair(user.save([document]))

    assert [(change["path"], change["rule"]) for change in report["changes"]] == [
        ("messages.2", "media-label")
    ]
    copy = json.loads(Path(report["output"]).read_text())["messages"]
    assert [message["type"] for message in copy] == [message["type"] for message in document["messages"]]
    assert (
        copy[2]["content"][0]["text"] == "THOUGHT" and user.report("check", report["output"])["changes"] == []
    )


def test_opencode_2_is_listed_from_the_database_that_the_variable_names(user, monkeypatch):
    monkeypatch.setenv("OPENCODE_DB", "own.db")
    (folder := Path.home() / ".local/share/opencode").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "own.db")) as database:
        database.executescript(f"""
            create table session_v2 as
                select 'ses_2' as id, 1000 as time_updated, '{os.getcwd()}' as directory, null as parent_id;
            create table session_message as
                select 'ses_2' as session_id, 'user' as type, 1 as seq, '{{"text": "Ahoy."}}' as data;
            create table session_part (session_id, data);
        """)
    assert [(found["id"], found["prompt"]) for found in user.report("sessions")] == [("ses_2", "Ahoy.")]

    export = user.save(samples.opencode2()).absolute()
    user.install(
        "opencode", f'case "$*" in --version) echo 2.2.5;; "session export "*ses_2) /bin/cat {export};; esac'
    )
    assert user.report("check", "ses_2")["from"] == "opencode"


def test_version_2_may_not_yet_have_opened_version_1s_database(user):
    (folder := Path.home() / ".local/share/opencode").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "opencode.db")) as database:
        database.execute("create table session (id)")
    user.install("opencode", '[ "$1" = --version ] && echo 2.2.5')

    assert user.run("sessions")[2] == "" and user.convert(user.save(samples.claude()), "opencode")["id"]
    user.install("opencode", "echo 3.0.0")
    assert "OpenCode 3.0.0 is newer" in user.run("sessions")[2]


@pytest.mark.parametrize(
    ("version", "is_named"), [("2.2.5", False), ("1.19.5", False), ("1.20.0", True), ("3.0.0", True)]
)
def test_a_step_that_fails_with_a_newer_agent_says_so(user, version, is_named):
    user.install(
        "opencode", f'[ "$1" = --version ] && echo {version} || {{ echo No such command >&2; exit 1; }}'
    )

    for words in (["check", "ses_1"], ["convert", user.save(samples.claude()), "--to", "opencode"]):
        status, _, err = user.run(*words)
        assert status == 2 and "No such command" in err
        assert (f"OpenCode {version} is newer" in err and "go back with `npm install -g" in err) == is_named


@pytest.mark.parametrize("sample", [samples.opencode, samples.opencode2])
@pytest.mark.parametrize("end", ["\n", "\r\n", ""])
def test_an_export_may_have_its_banner_on_top(user, sample, end):
    export = json.dumps(sample()[0], indent=2)
    assert (
        user.seen(user.save(f"Exporting session: ses_1{end}{export}")).text
        == user.seen(user.save(export)).text
    )


def test_a_compressed_rollout_is_read_listed_and_found(user, monkeypatch):
    installed = user.report("convert", user.save(samples.claude()), "--to", "codex")
    plain = Path(installed["output"])
    expected = user.seen(plain).text
    (packed := Path(f"{plain}.zst")).write_bytes(zstd.compress(plain.read_bytes()))
    plain.unlink()

    assert [(found["file"], found["prompt"]) for found in user.report("sessions")] == [
        (str(packed), PROMPTS[0])
    ]
    monkeypatch.chdir(Path.home())
    assert user.seen(packed).text == user.seen(installed["id"]).text == expected
    packed.write_bytes(packed.read_bytes()[:-9])
    assert f"cannot read {packed}" in user.run("check", packed)[2]


@pytest.mark.parametrize("command", [["check"], ["convert", "--to", "claude"]])
def test_a_format_that_is_too_old_is_refused_by_its_name(user, command):
    header = {"id": samples.ID, "timestamp": "2025-08-20T10:00:00.000Z", "instructions": None}
    for rows in ([header, said("user", "Hello.")], [{"session": header, "items": [said("user", "Hello.")]}]):
        status, _, err = user.run(*command, user.save(rows))
        assert status == 2 and "Codex session from before" in err and "JSON" not in err


def test_a_log_of_another_program_is_not_called_malformed(user):
    assert "JSON" not in user.run("check", user.save([{"level": "info"}, {"level": "warning"}]))[2]


@pytest.mark.parametrize("command", [["check"], ["convert", "--to", "gemini", "--output", "copy"]])
def test_every_command_takes_a_file_an_id_or_last(user, command):
    older, newer = (
        user.report("convert", user.save(samples.opencode()), "--to", name) for name in ("codex", "claude")
    )
    os.utime(older["output"], (0, 0))

    def source(*words):
        return user.report(*command, *words)["from"]

    assert source(older["output"]) == source(older["id"]) == source(older["id"][:8]) == "codex"
    assert (
        source("--last") == source(newer["id"]) == "claude" and source("--from", "codex", "--last") == "codex"
    )
    assert "no such file, and no agent has a session lost" in user.run(*command, "lost")[2]


@pytest.mark.parametrize(
    ("home", "name", "is_used"), [("own", "work", True), ("", "work", False), ("own", "../x", False)]
)
def test_claude_codes_project_may_have_a_name(user, monkeypatch, home, name, is_used):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", home)
    monkeypatch.setenv("CLAUDE_CODE_PROJECT_DIR_NAME", name)

    installed = user.report("convert", user.save(samples.codex()), "--to", "claude")

    assert Path(installed["output"]).parent.match("projects/work" if is_used else "projects/-*-project")
    assert [found["id"] for found in user.report("sessions")] == [installed["id"]]


@pytest.mark.parametrize("blank", ["\n\n", [text("\n\n")], [text("")]])
def test_a_blank_reply_that_claude_code_drops_is_no_fault(user, blank):
    rows = transcript(("user", "When?"), ("assistant", blank), ("assistant", "At noon."), ("user", "Thanks."))
    assert user.report("check", user.save(rows))["changes"] == []


def test_the_log_of_a_compaction_has_no_fault(user):
    _, result = step("lost", text("Its call is in the parent's file."))
    rows = transcript(result, ("user", "Summarise."), ("assistant", "The gist."))
    assert user.report("check", user.save(rows))["changes"]

    file = user.save([row | {"isSidechain": True, "agentId": "acompact-5e9929"} for row in rows])

    assert user.report("check", file)["changes"] == [] and "side task" in user.run("check", file)[2]


def test_rows_on_other_branches_are_counted(user):
    rows = transcript(
        ("user", "Start."),
        ("user", "Fix it."),
        ("assistant", "Fixed."),
        ("user", "No.", {"parentUuid": "u0"}),
    )
    assert list(left_out(user.convert(user.save(rows), "codex")).values()) == [["line 2", "line 3"]]


def test_a_tool_searchs_result_names_its_tools(user):
    rows = transcript(("user", "Fetch."), *step("a", {"type": "tool_reference", "tool_name": "WebFetch"}))
    report = user.convert(user.save(rows), "codex")
    assert "WebFetch" in user.seen(report["output"]).results[0] and not report["left_out"]


def test_a_subagents_report_is_carried_but_not_as_the_users_words(user):
    content = [
        text("Two knots slip.", "input_text"),
        {"type": "encrypted_content", "encrypted_content": "c2ln"},
    ]
    message = {"type": "agent_message", "author": "/root/rigger", "recipient": "/root", "content": content}

    report = user.convert(
        user.save([samples.codex()[0], item(said("user", "Ask.")), item(message)]), "claude"
    )

    assert "/root/rigger; not the user's words]\n```\nTwo knots slip." in user.seen(report["output"]).text
    assert left_out(report) == {"subagents' messages that only the provider can read": ["line 3"]}


def test_an_old_style_compaction_keeps_as_many_prompts_as_codex_does(user):
    prompts = [item(said("user", f"Prompt {number}. " + "word " * 3000)) for number in range(10)]
    seen = user.seen(
        user.save([samples.codex()[0], *prompts, {"type": "compacted", "payload": {"message": "The gist."}}])
    )

    assert [number for number in range(10) if f"Prompt {number}." in seen.text] == [4, 5, 6, 7, 8, 9]
    assert 80_000 < len(seen.text) < 81_000 and seen.text.index("Prompt 9.") < seen.text.index("The gist.")


@pytest.mark.parametrize(
    ("target", "answer"),
    [
        ("claude", {"type": "control_response", "response": {"response": {"maxTokens": 400_000}}}),
        (
            "codex",
            {
                "models": [
                    {"slug": "usual", "context_window": 400_000},
                    {"slug": "other", "context_window": 9},
                ]
            },
        ),
    ],
)
def test_the_installed_agent_says_what_its_window_is(user, target, answer):
    user.install(target, f"echo '{json.dumps(answer)}'")
    assert user.convert(user.save(samples.gemini()), target)["budget"] == 270_000


@pytest.mark.parametrize(
    ("target", "tokens", "warns"),
    [("gemini", 9000, False), ("gemini", 70_000, True), ("codex", 9000, False), ("codex", 14_000, True)],
)
def test_the_report_says_what_the_agent_itself_will_cut(user, target, tokens, warns):
    rows = transcript(("user", "Look."), *step("a", image(PICTURE)), *step("b", text(prose(tokens, "b"))))

    _, out, _ = user.run("convert", user.save(rows), "--to", target, "--output", "copy")

    assert ("itself will cut" in out) == warns and user.seen("copy").images == [PICTURE]


def test_half_a_character_in_a_gemini_result_is_mended(user):
    rows = samples.gemini()
    rows[4]["toolCalls"][0]["result"][0]["functionResponse"]["response"] = {
        "output": "Half \ud83d",
        "code": 1,
    }
    file = user.save("".join(json.dumps(row) + "\n" for row in rows))
    assert "Half \ufffd" in user.seen(file).results[0]


def test_a_pdf_is_not_decoded_in_our_own_process(user, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    source = {"type": "base64", "media_type": "application/pdf", "data": media.b64(media.pdf(text="Shoals"))}
    file = user.save(transcript(("user", [text("Read."), {"type": "document", "source": source}])))
    assert "Shoals" in user.seen(user.convert(file, "codex")["output"]).text


@pytest.mark.parametrize(
    ("target", "place", "setting", "field", "expected"),
    [
        (
            "gemini",
            "~/.gemini/settings.json",
            '{"model": {"name": "gemini-2.5-pro"}}',
            "model",
            "gemini-2.5-pro",
        ),
        ("gemini", "~/.gemini/settings.json", '{"model": {"compressionThreshold": 0.125}}', "budget", 68_304),
        ("gemini", "GEMINI_MODEL", "gemini-2.5-pro", "model", "gemini-2.5-pro"),
        ("codex", "~/.codex/config.toml", 'profile = "p"\nprofiles.p.model = "own"', "model", "own"),
        ("codex", "~/.codex/config.toml", "model_auto_compact_token_limit = 100000", "budget", 45_000),
        ("opencode", ".opencode/opencode.jsonc", '{"model": "own/small"}', "model", "own/small"),
        ("opencode", "OPENCODE_CONFIG_CONTENT", '{"model": "own/small"}', "model", "own/small"),
    ],
)
def test_a_conversion_goes_by_the_targets_own_settings(
    user, monkeypatch, target, place, setting, field, expected
):
    if place.isupper():
        monkeypatch.setenv(place, setting)
    else:
        file = Path(place).expanduser()
        file.parent.mkdir()
        file.write_text(setting)

    assert user.convert(user.save(samples.claude()), target)[field] == expected


def test_a_session_that_goes_on_in_a_second_file_is_one_session(user):
    made = user.report("convert", user.save(samples.claude()), "--to", "gemini")
    first = Path(made["output"])
    second = first.with_name(first.name.replace("session-2", "session-3"))
    second.write_text(first.read_text().replace("Done.", "Done again."))
    os.utime(first, (0, 0))

    assert [session["file"] for session in user.report("sessions")] == [str(second)]
    assert "Done again." in user.seen(made["id"]).text


@pytest.mark.parametrize("command", [["check"], ["replay"], ["convert", "--to", "codex"]])
def test_the_session_may_follow_a_budget(user, command):
    assert user.run(*command, "--budget-tokens", 9000, user.save(samples.claude()))[0] == 0
