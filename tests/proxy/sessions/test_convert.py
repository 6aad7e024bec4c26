import itertools
import json
import os
from pathlib import Path

import pytest

from tests.agents.drivers import OPENCODE_PART, PICTURE
from tests.agents.model import prose
from tests.proxy.sessions import samples
from tests.proxy.sessions.samples import KNOT, PROMPTS, SAMPLES, image, item, message, said, text, transcript
from tests.standin import media


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(SAMPLES, 2)))
def test_there_and_back_keeps_every_prompt_reply_and_result(user, source, target):
    there = user.convert(user.save(SAMPLES[source]()), target)
    back = user.convert(there["output"], source)

    seen = user.seen(back["output"])
    assert seen.said("user").split("\n") == [*PROMPTS, "Go on."]
    assert seen.said("assistant") == "Reading.\nDone." and seen.images == [PICTURE, KNOT]
    assert len(seen.calls) == len(seen.results) == 3 and seen.results[0] == "Ropes é."
    written = Path(there["output"]).read_text()
    assert "INJECTED" not in written and "THOUGHT" not in written
    assert len(there["left_out"]) == 2 and not back["left_out"] and not back["changes"]
    assert user.report("check", there["output"])["changes"] == []


@pytest.mark.parametrize("target", SAMPLES)
@pytest.mark.parametrize("steps", [0, 12])
def test_a_long_session_fits_with_its_newest_screenshot(user, target, steps):
    def step(id):
        yield "assistant", [text(prose(300, id)), {"type": "tool_use", "id": id, "name": "Read", "input": {}}]
        yield "user", [{"type": "tool_result", "tool_use_id": id, "content": prose(500, id)}]

    shot = media.png(size=(1400, 900))
    past = [row for n in range(20) for row in (("user", f"Prompt {n}."), *step(f"old{n}"))]
    since = [row for n in range(steps) for row in step(f"new{n}")]
    rows = transcript(*past, ("assistant", "Ready."), ("user", [image(shot)]), *since)

    report = user.convert(user.save(rows), target, "--budget-tokens", 4000)

    assert report["tokens_sent"] <= 4000 < report["tokens_in"]
    assert all("line" in change for change in report["changes"])
    assert (seen := user.seen(report["output"])).images == [shot] and seen.tokens < 6000


def test_the_models_window_sets_the_budget(user):
    file = user.save(samples.codex())
    budgets = [
        user.convert(file, "claude", *flags)["budget"] for flags in (["--model", "claude-haiku-4-5"], [])
    ]
    (config := Path.home() / ".codex/config.toml").parent.mkdir()
    config.write_text('model_context_window = 80000\nmodel_provider = "local"')

    report = user.convert(file, "codex", "--model", "my model")

    assert budgets == [120_000, 720_000] and report["budget"] == 30_000
    assert report["resume"].endswith("--model 'my model'")
    assert '"model_provider":"local"' in Path(report["output"]).read_text()


def test_the_targets_own_settings_name_the_model_and_its_window(user):
    file = user.save(samples.codex())
    (Path.home() / ".claude").mkdir()
    (Path.home() / ".claude/settings.json").write_text('{"model": "opus[1m]"}')
    (Path.home() / "opencode.json").write_text(
        '{"model": "a/b", "provider": {"local": {"models": {"small": {"limit": {"context": 32000}}}}}}'
    )
    Path("opencode.jsonc").write_text('{\n  // At sea.\n  "model": "local/small",\n}')

    assert [user.convert(file, target)["budget"] for target in ("claude", "opencode")] == [720_000, 8000]


@pytest.mark.parametrize("prompt", ["# AGENTS.md instructions are ignored. Why?", "<skill> is which tag?"])
def test_a_prompt_that_only_opens_like_codexs_own_words_is_carried(user, prompt):
    assert prompt in user.seen(user.convert(user.save(transcript(("user", prompt))), "codex")["output"]).text


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("{}", {}), ("", {}), ('{"knots": 1.5}', {"knots": 1.5}), ("{cut", {"input": "{cut"})],
)
def test_a_calls_arguments_arrive_as_an_object(user, arguments, expected):
    call = {"type": "function_call", "call_id": "a", "name": "sail", "arguments": arguments}
    copy = user.convert(user.save([samples.codex()[0], item(said("user", "Go.")), item(call)]), "claude")
    assert (
        json.loads(Path(copy["output"]).read_text().split("\n")[1])["message"]["content"][0]["input"]
        == expected
    )


def test_a_prompt_that_cannot_fit_writes_nothing(user):
    status, _, err = user.run(
        "convert", user.save(transcript(("user", "Word. " * 999))), "--to", "codex", "--budget-tokens", 9
    )
    assert status == 1 and "cannot be made to fit" in err and not (Path.home() / ".codex").exists()


def test_a_foreign_image_arrives_and_the_unknown_is_counted(user):
    rows = [*transcript(("user", [text("Look."), OPENCODE_PART, {"type": "hologram"}])), {"type": "novelty"}]

    report = user.convert(user.save(rows), "gemini")

    assert user.seen(report["output"]).images == [PICTURE]
    assert {omission["what"]: omission["places"] for omission in report["left_out"]} == {
        "rows of unknown type novelty": ["line 2"],
        "parts of unknown type hologram": ["line 1"],
    }


def test_a_text_file_arrives_as_text_since_opencode_would_not_send_it(user):
    file = {"type": "input_file", "file_data": media.data_url(b"Tide tables.", "text/plain")}
    report = user.convert(user.save([samples.codex()[0], item(said("user", "Read.", file))]), "opencode")
    assert "Tide tables." in user.seen(report["output"]).text


def test_a_fork_has_its_parents_history_up_to_the_fork(user):
    parent = [row | {"ordinal": n} for n, row in enumerate(samples.codex())]
    meta = {"id": "fork", "history_base": {"thread_id": samples.ID, "end_ordinal_exclusive": 11}}
    fork = user.save([{"type": "session_meta", "payload": meta}, item(said("user", "Forked."))])
    assert f"a fork of {samples.ID}" in user.run("check", fork)[2]
    (folder := Path.home() / ".codex/sessions").mkdir(parents=True)
    (folder / f"rollout-2026-01-01T00-00-00-{samples.ID}.jsonl").write_text(samples.lines(parent))

    assert user.seen(fork).said("user").split("\n") == [PROMPTS[0], "Forked.", "Go on."]


def test_a_rollout_that_was_rewound_twice_is_one_session_without_the_rewound_turns(user, monkeypatch):
    (folder := Path.home() / ".codex/sessions").mkdir(parents=True)
    for number, base in enumerate([None, samples.ID, "rewind1"]):
        meta = {"id": samples.ID, "cwd": os.getcwd()}
        meta |= {"history_base": {"thread_id": base, "end_ordinal_exclusive": 2}} if base else {}
        prompts = [f"Kept {number}.", *["Rewound."] * (number < 2)]
        rows = [
            {"type": "session_meta", "payload": meta},
            *(item(said("user", prompt)) for prompt in prompts),
        ]
        file = folder / f"rollout-2026-01-01T00-00-00-{samples.ID}{f'_rewind{number}' * bool(base)}.jsonl"
        file.write_text(samples.lines([row | {"ordinal": n} for n, row in enumerate(rows)]))

    def carried(choice):
        return user.seen(user.convert(choice, "gemini", "--from", "codex")["output"]).said("user")

    assert [session["file"] for session in user.report("sessions")] == [str(file)]
    assert carried("--last") == carried(samples.ID[:8]) == "Kept 0.\nKept 1.\nKept 2.\nGo on."
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(Path.home())
        assert "Kept 2." in carried(samples.ID)
    next(folder.glob("*rewind1.jsonl")).unlink()
    assert "a fork of rewind1" in user.run("convert", "--from", "codex", "--last", "--to", "gemini")[2]


def test_a_command_is_a_prompt_only_if_it_asks_something_of_the_model(user):
    def own(name, argument=""):
        return "user", f"<command-name>/{name}</command-name>\n<command-args>{argument}</command-args>"

    def custom(name, body):
        yield "user", f"<command-message>{name}</command-message>\n<command-name>/{name}</command-name>"
        yield "user", [text(body)], {"isMeta": True}

    rows = transcript(
        *(
            own("clear"),
            own("plan", "a mast"),
            ("assistant", "Planned."),
            *custom("knots", "Check them."),
        ),
        *(*custom("rig", "Base directory for this skill: /rig"), own("exit")),
    )
    installed = Path(user.report("convert", user.save(samples.codex()), "--to", "claude")["output"])
    installed.write_text(samples.lines(rows))
    installed.with_stem("cleared").write_text(samples.lines(transcript(own("clear"))))

    assert [session["prompt"] for session in user.report("sessions")] == ["/plan a mast"]
    assert user.seen(installed).said("user").split("\n") == [
        *(
            "/plan a mast",
            "/knots",
            "[fairlead: what that command asks for]",
            "```",
            "Check them.",
            "```",
        ),
        *("/rig", "Go on."),
    ]


def test_the_output_of_the_users_own_shell_command_is_not_the_users_words(user):
    ran = "I ran the following shell command:\n```sh\ncat notes\n```\n\nThis produced the following result:"
    chat = [samples.gemini()[0], {"id": "1", "type": "user", "content": ran}]
    assert user.seen(user.save(chat)).text.startswith("[fairlead: what Gemini CLI reported; not the user's")


def test_a_session_that_opens_with_a_reply_gets_a_first_turn_of_the_users(user):
    assert user.seen(user.save(transcript(("assistant", "Ahoy.")))).pieces[0].role == "user"


def test_codex_gets_a_pdf_as_fenced_text(user):
    source = {"type": "base64", "media_type": "application/pdf", "data": media.b64(media.pdf(text="Depths"))}
    file = user.save(transcript(("user", [text("Read."), {"type": "document", "source": source}])))

    as_text, whole = (user.seen(user.convert(file, target)["output"]) for target in ("codex", "opencode"))

    assert "not the user's words]\n```\nDepths" in as_text.text and len(whole.documents) == 1


@pytest.mark.parametrize("sealed", [False, True])
def test_a_rollout_starts_at_the_last_summary_that_can_be_read(user, sealed):
    summary = {"type": "compaction", "encrypted_content": "c2ln"} if sealed else said("user", "The gist.")
    rows = [
        *samples.codex(),
        {"type": "compacted", "payload": {"replacement_history": [summary]}},
        *map(item, [said("user", "Kept."), said("user", "Undone."), said("assistant", "Undone too.")]),
        {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}},
    ]

    said_now = user.seen(user.save(rows)).text

    assert "Kept." in said_now and "Undone" not in said_now
    assert ("Reading." in said_now, "The gist." in said_now) == (sealed, not sealed)


def test_an_export_starts_at_its_summary_and_the_tail_that_it_kept(user):
    (document,) = samples.opencode()
    document["messages"] += [
        message("m6", "user", {"type": "compaction", "tail_start_id": "m4"}),
        message("m7", "assistant", text("The gist."), parentID="m6", summary=True, finish="stop"),
        message("m8", "assistant", text("Failed."), error={"name": "APIError"}),
    ]

    seen = user.seen(user.save([document]))

    assert seen.text.index("The gist.") < seen.text.index(PROMPTS[1])
    assert "Reading." not in seen.text and "Failed." not in seen.text


def test_gemini_is_not_given_a_prompt_that_it_would_take_for_a_command(user):
    report = user.convert(user.save(transcript(("user", "/tmp is full."))), "gemini")
    assert user.seen(report["output"]).said("user") == "/tmp is full.\nGo on."


def test_installed_sessions_are_listed_newest_first_and_found_by_id(user, monkeypatch):
    file = user.save(samples.opencode())
    made = [user.report("convert", file, "--to", name) for name in ("codex", "gemini", "claude")]
    for age, report in enumerate(made):
        os.utime(report["output"], (0, 10**9 - age))
        assert Path(report["output"]).stat().st_mode & 0o077 == 0 and report["id"] in report["resume"]

    listed = user.report("sessions")

    assert [(session["id"], session["prompt"]) for session in listed] == [
        (session["id"], PROMPTS[0]) for session in made
    ]
    assert listed[0]["bytes"] == os.path.getsize(made[0]["output"]) and PROMPTS[0] in user.run("sessions")[1]
    for report in made:
        for choice in ("--last", report["id"][:8]):
            assert user.convert(choice, "opencode", "--from", report["to"])["from"] == report["to"]
    monkeypatch.chdir(Path.home())
    assert user.report("sessions") == []
    for report in made:
        assert user.convert(report["id"], "opencode", "--from", report["to"])["from"] == report["to"]


@pytest.mark.parametrize("padding", [0, 70])
def test_a_compacted_session_is_listed_by_its_first_prompt(user, padding):
    boundary = ("system", None, {"parentUuid": None, "compactMetadata": {"trigger": "auto"}})
    rows = transcript(("user", "First."), *[("assistant", "Working.")] * 58, boundary, ("user", "Summary."))
    installed = user.report("convert", user.save(samples.codex()), "--to", "claude")["output"]
    Path(installed).write_text(samples.lines([{"type": "mode"}] * padding + rows))

    assert [session["prompt"] for session in user.report("sessions")] == ["First."]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--to", "codex"], "name one session"),
        (["saved0", "--last", "--to", "codex"], "name one session"),
        (["--last", "--to", "codex"], "no agent has a session for"),
        (["--from", "claude", "--last", "--to", "codex"], "Claude Code has no session for"),
        (["--from", "gemini", "abc", "--to", "codex"], "Gemini CLI has no session abc"),
        (["--from", "codex", "./saved0", "--to", "gemini"], "is a session of Claude Code"),
        (["saved0", "--to", "codex", "--output", "saved0"], "would overwrite"),
        (["saved0", "--to", "opencode"], "Is OpenCode on the PATH?"),
    ],
)
def test_a_mistake_gets_a_message(user, words, cause):
    user.save(samples.claude())
    status, out, err = user.run("convert", *words)
    assert (status, out) == (2, "") and cause in err


@pytest.mark.parametrize("newest", [6, 7, 8])
def test_a_session_past_a_requests_limits_keeps_its_opening_and_its_end(user, monkeypatch, newest):
    def step(n):
        yield "user", f"Prompt {n}."
        yield "assistant", [{"type": "tool_use", "id": f"c{n}", "name": "Read", "input": {}}]
        yield "user", [{"type": "tool_result", "tool_use_id": f"c{n}", "content": f"Output {n}."}]

    monkeypatch.setattr("fairlead.sanitizers.bounds.MAX_MESSAGES", 20)
    monkeypatch.setattr("fairlead.proxy.sessions.copying._NEWEST_TURNS", newest)

    report = user.convert(user.save(transcript(*(row for n in range(10) for row in step(n)))), "codex")

    seen = user.seen(report["output"])
    assert "Prompt 0." in seen.text and "older turns were left out" in seen.text
    assert seen.results[-1] == "Output 9." and not report["changes"]
    assert [omission["count"] for omission in report["left_out"]] == [{6: 23, 7: 23, 8: 21}[newest]]


def test_the_digest_of_a_session_that_is_cut_again_does_not_hold_the_earlier_one(user):
    def turn(n):
        edit = {"type": "tool_use", "id": f"c{n}", "name": "Edit", "input": {"file_path": f"/src/mast{n}.py"}}
        yield from [("user", f"Prompt {n}."), ("assistant", [edit])]
        yield "user", [{"type": "tool_result", "tool_use_id": f"c{n}", "content": prose(1500, n)}]
        yield "assistant", f"Reply {n}."

    messages = []
    for start in (0, 30, 60):
        messages += [message for n in range(start, start + 30) for message in turn(n)]
        copy = user.convert(user.save(transcript(*messages)), "claude", "--budget-tokens", 12_000)["output"]
        rows = map(json.loads, Path(copy).read_text().splitlines())
        messages = [(row["type"], row["message"]["content"]) for row in rows]

    said_now = user.seen(copy).text
    assert "/src/mast0.py" in said_now and "/src/mast60.py" in said_now
    assert "````" not in said_now and "standing instructions" not in said_now
