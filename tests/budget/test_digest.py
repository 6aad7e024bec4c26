"""What a shrunk agent still sees of the turns that are gone."""

import json
import random

import pytest

from tests.budget.digests import digest_after, opening, section, seen_after, turn
from tests.budget.support import COMPACT, chat, fit, markers, numbers, shrink, size_of, used, work
from tests.histories.long import prose, step
from tests.standin import seals
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
SUMMARY = f"<summary 2> {prose(900)} <summary 3>"
SKILL = f"<skill 1> {prose(900)} <skill 2>"
PATCH = "*** Begin Patch\n*** Update File: src/knot.py\n@@\n-old_line()\n+new_line()\n*** End Patch"


@pytest.mark.parametrize(
    "summarised",
    [
        pytest.param(
            lambda w: w.user(f"This session is being continued from a previous {SUMMARY}"), id="claude"
        ),
        pytest.param(lambda w: w.user(f"Another language model started to solve {SUMMARY}"), id="codex"),
        pytest.param(lambda w: w.user(f"<state_snapshot>{SUMMARY}</state_snapshot>"), id="gemini"),
        pytest.param(
            lambda w: w.user(f"The conversation history before this point was compacted: {SUMMARY}"), id="pi"
        ),
        pytest.param(
            lambda w: w.user("What did we do so far?") + w.assistant(SUMMARY) + w.user("Go on."),
            id="opencode",
        ),
    ],
)
def test_the_latest_summary_of_each_agent_stays_whole_and_is_no_prompt(wire, summarised):
    older = json.loads(json.dumps(summarised(wire)).replace(SUMMARY, "<summary 1>"))
    digest = digest_after(wire, older, wire.assistant("ok"), summarised(wire), wire.assistant("ok"))
    assert SUMMARY in section(digest, "the agent's summary")
    assert numbers("summary", digest) == ["2", "3"] and "What did we do" not in digest


def test_opencodes_summary_outlives_its_turn_where_the_question_opens_the_conversation():
    history = R.user("What did we do so far?"), [R.thinking("hm")], R.assistant(SUMMARY), chat(R, 12, 2000)
    assert SUMMARY in "".join(markers(shrink(R, *history, R.user("<last>"), budget=3000)[1]))


def test_opencodes_summary_is_not_the_step_that_follows_it():
    digest = digest_after(C, C.user("What did we do so far?"), C.assistant(SUMMARY), step(C, 1, 100))
    assert section(digest, "the agent's summary") == SUMMARY


def test_a_user_who_asks_opencodes_question_does_not_displace_the_summary():
    summary = A.user(f"This session is being continued from a previous {SUMMARY}") + A.assistant("ok")
    assert SUMMARY in digest_after(A, summary, A.user("What did we do so far?"), A.assistant("Not much."))


def test_geminis_summary_may_open_with_its_reasoning():
    summary = G.user(f"Let me think.\n<state_snapshot>{SUMMARY}</state_snapshot>\n") + G.assistant("Got it.")
    assert SUMMARY in section(digest_after(G, summary), "the agent's summary")


def test_codexs_sealed_summary_outlasts_later_developer_messages():
    sealed = {"type": "compaction", "encrypted_content": seals.encrypt_item()}
    later = [[{"role": "developer", "content": prose(900, n)}, *chat(R, 1, first=n)] for n in range(12)]
    result, _ = shrink(R, R.user("go"), [sealed], *later, R.user("<last>"), budget=2500)
    assert sealed in json.loads(result.body)["input"]


def test_a_providers_own_summary_stays():
    summary = A.user("go") + A.assistant({"type": "compaction", "content": SUMMARY}, "ok")
    assert section(digest_after(A, summary), "the agent's summary") == SUMMARY


def test_a_long_summary_keeps_its_ends_and_leaves_room_for_the_prompts():
    summary = A.user(f"<state_snapshot><summary 1> {prose(9000)} <summary 2>") + A.assistant("ok")
    seen = seen_after(A, summary)
    assert numbers("summary", seen.text) == ["1", "2"] and numbers("prompt", seen.text)[0] == "100"
    assert 3000 / 4 < size_of(A, A.user(*markers(seen))) < 3000 / 2.7


@pytest.mark.parametrize(
    "loading",
    [
        pytest.param(
            lambda w: w.user("/tie", f"Base directory for this skill: /s\n{SKILL}") + w.assistant("ok"),
            id="claude",
        ),
        pytest.param(lambda w: w.user(f"<skill>\n{SKILL}</skill>") + w.assistant("ok"), id="codex"),
        pytest.param(lambda w: turn(w, ("skill", {"name": "tie"}, SKILL)), id="opencode"),
        pytest.param(lambda w: turn(w, ("activate_skill", {"name": "tie"}, SKILL)), id="gemini"),
        pytest.param(lambda w: turn(w, ("read", {"path": "/s/tie/SKILL.md"}, SKILL)), id="pi"),
    ],
)
def test_a_loaded_skill_stays_whole(wire, loading):
    assert SKILL in seen_after(wire, loading(wire)).text


def test_every_prompt_stays_whole_when_its_reply_has_gone(wire):
    asked = [f"Rule {n}:\n\n  never touch `gen/`.\n{prose(350, n)}" for n in range(4)]
    seen = seen_after(wire, *(wire.user(prompt) + wire.assistant(prose(900)) for prompt in asked))
    assert [piece.text for piece in seen.of("text", "user")][1:5] == asked


def test_what_an_agent_wrote_in_the_users_role_is_no_prompt():
    own = "<system-reminder>Be kind.", "<ide_opened_file>a</ide_opened_file>", "[Request interrupted by user]"
    seen = seen_after(A, A.user(*own) + A.assistant("ok"))
    assert not any(text in seen.text for text in own)


def test_very_long_prompts_keep_their_ends_so_that_all_of_them_fit():
    asked = [f"<head {n}> {prose(9000, n)} <tail {n}>" for n in range(4)]
    text = seen_after(
        A, *(A.user(prompt) + A.assistant("ok") for prompt in asked), budget=9000, later=30
    ).text
    assert sorted(numbers("head", text)) == sorted(numbers("tail", text)) == list("0123")
    assert text.count("characters cut here") >= 2 and "no room" not in text


def test_a_long_prompt_stays_whole_if_the_share_can_hold_it():
    asked = f"<head 0> {prose(5000)}"
    assert asked.strip() in seen_after(A, A.user(asked), A.assistant("ok"), budget=9000, later=30).text


def test_the_middles_of_long_prompts_leave_room_for_the_plan_and_the_files():
    pasted = [A.user(prose(9000, n)) + A.assistant("ok") for n in range(4)]
    done = turn(A, ("TodoWrite", {"todos": [{"content": "Tie it"}]}), ("Edit", {"file_path": "knot"}))
    digest = digest_after(A, *pasted, done, budget=12_000, later=40)
    assert "Tie it" in digest and section(digest, "files that were edited") == "knot"


def test_the_room_that_a_huge_prompt_cannot_use_goes_to_excerpts():
    done = turn(A, ("Write", {"file_path": "knot", "content": "tie()"}))
    digest = digest_after(A, A.user(prose(20_000)), A.assistant("ok"), done, budget=9000, later=30)
    assert "tie()" in section(digest, "excerpts")


@pytest.mark.parametrize("letters", ["0123456789abcdef", "結び目縄帆錨舵"])
def test_paths_that_take_many_tokens_all_get_room(letters):
    rng = random.Random(1)
    paths = ["".join(rng.choices(letters, k=60)) for _ in range(20)]
    edits = turn(A, *(("Edit", {"file_path": path}) for path in paths))
    history = opening(A), edits, A.user("On."), *work(A, 80)
    digest = "".join(markers(shrink(A, *history, budget=9000)[1]))
    assert section(digest, "files that were edited").split() == paths[::-1]


def test_what_failed_or_was_refused_is_not_given_as_done():
    def failed(id, name, input):
        return A.assistant(A.call(id, name, input)) + A.user(A.result(id, "No.", error=True))

    digest = digest_after(
        A,
        turn(A, ("Write", {"file_path": "a", "content": "made()"})),
        A.user("On."),
        failed("f1", "Write", {"file_path": "a", "content": "never()"}),
        failed("f2", "Edit", {"file_path": "b", "new_string": "never()"}),
        failed("f3", "ExitPlanMode", {"plan": "Cut it."}),
        failed("f4", "Read", {"file_path": "c"}),
        failed("f5", "Bash", {"command": "cat d && make"}),
    )
    assert section(digest, "files that were edited") == "b (failed)\na"
    assert section(digest, "files that were read") == "d\nc (failed)"
    assert "made()" in digest and "never()" not in digest
    assert section(digest, "the newest plan") == "(This one was refused.)\nCut it."


def test_where_not_all_prompts_fit_the_first_and_the_newest_do_and_it_says_so():
    history = [A.user(f"<prompt {n}> {prose(500, n)}") + A.assistant(prose(500)) for n in range(1, 40)]
    _, seen = shrink(
        A, A.user(f"<prompt 0> {prose(900)}"), A.assistant("ok"), *history, A.user("<last>"), budget=1900
    )
    first, *others = map(int, numbers("prompt", seen.text))
    assert first == 0 and others == list(range(others[0], 40)) and others[0] > 1
    assert markers(seen)[0].startswith("[fairlead: earlier turns were removed")


@pytest.mark.parametrize(
    ("name", "plan"),
    [
        (
            "TodoWrite",
            lambda text: {"todos": [{"content": text, "status": "in_progress", "activeForm": "x"}]},
        ),
        ("todowrite", lambda text: {"todos": [{"id": "1", "content": text, "status": "in_progress"}]}),
        ("update_plan", lambda text: {"plan": [{"step": text, "status": "in_progress"}]}),
        ("write_todos", lambda text: {"todos": [{"description": text, "status": "in_progress"}]}),
    ],
)
def test_only_the_newest_to_do_list_stays(wire, name, plan):
    digest = digest_after(wire, turn(wire, (name, plan("Tie it")), (name, plan("Test it"))))
    assert section(digest, "the newest to-do list") == "[in_progress] Test it" and "Tie it" not in digest


def test_tasks_that_were_made_one_by_one_become_a_list():
    made = [
        ("TaskCreate", {"subject": f"Job {n}"}, f"Task #{n} created successfully: Job {n}") for n in (7, 8, 9)
    ]
    updates = [
        ("TaskUpdate", {"taskId": id, "status": to}) for id, to in (("7", "completed"), ("8", "deleted"))
    ]
    digest = digest_after(A, turn(A, ("ExitPlanMode", {"plan": "# First, tie."}), *made, *updates))
    assert section(digest, "the list of tasks") == "#7 [completed] Job 7\n#9 [pending] Job 9"
    assert section(digest, "the newest plan") == "# First, tie."


@pytest.mark.parametrize(
    ("done", "name", "input"),
    [
        ("edited", "Edit", {"file_path": "src/knot.py", "old_string": "a", "new_string": "b"}),
        ("edited", "write", {"filePath": "src/knot.py", "content": "b"}),
        ("edited", "replace", {"file_path": "./src/knot.py"}),
        ("edited", "mcp__files__write_file", {"path": "src/knot.py"}),
        ("edited", "str_replace_based_edit_tool", {"command": "insert", "path": "src/knot.py"}),
        ("edited", "apply_patch", {"input": PATCH}),
        ("edited", "shell", {"command": ["apply_patch", PATCH]}),
        ("edited", "exec", {"input": "x", "cmd": f"await tools.apply_patch({json.dumps(PATCH)})"}),
        ("edited", "Bash", {"command": "cat > src/knot.py <<'EOF'\nb\nEOF"}),
        ("edited", "bash", {"command": "sed -i 's/a/b/' src/knot.py && make"}),
        ("edited", "bash", {"command": "cd /work\ncat <<'EOF' > src/knot.py\ncat > other\nEOF"}),
        ("edited", "bash", {"command": "sed -i '' -e 's/a b/c/;s|d|e|' src/knot.py 2>/dev/null"}),
        ("edited", "bash", {"command": "perl -pi -e s/a/b/g src/knot.py"}),
        ("edited", "bash", {"command": "echo 'a > b' >> src/knot.py; echo no >/dev/null"}),
        ("edited", "bash", {"command": "make 2>&1 | tee -a src/knot.py"}),
        (
            "edited",
            "bash",
            {
                "command": ("wc <<A\n" + "x > y\n" * 900)
                + "A\nif true; then cat >src/knot.py <<-B\nb\n\tB\nfi"
            },
        ),
        ("edited", "bash", {"command": "sudo tee src/knot.py >/dev/null <<EOF\nb\nEOF\nmake > build.log"}),
        ("edited", "bash", {"command": "jq . a.json \\\n  > src/knot.py"}),
        ("edited", "bash", {"command": "git mv src/old.py src/knot.py && make"}),
        (
            "edited",
            "bash",
            {"command": "python3 - <<'E'\np = Path('src/knot.py')\nif a > b: p.write_text(x)\nE"},
        ),
        ("edited", "bash", {"command": """python -c "open('src/knot.py', 'w').write(open('x').read())\""""}),
        ("edited", "bash", {"command": "node <<E\nfs.writeFileSync('src/knot.py', x => y)\nE"}),
        ("edited", "search_and_replace", {"path": "src/knot.py", "search": "a", "replace": "b"}),
        ("edited", "write_to_file", {"path": "src/knot.py", "content": "b"}),
        ("edited", "insertEditIntoFile", {"filePath": "src/knot.py", "code": "b"}),
        ("edited", "run_terminal_cmd", {"command": "echo b > src/knot.py"}),
        ("read", "open_document", {"path": "src/knot.py"}),
        ("read", "Read", {"file_path": "src/knot.py", "offset": 10}),
        ("read", "read_many_files", {"include": ["src/knot.py"]}),
        ("read", "shell", {"command": ["bash", "-lc", "sed -n '1,200p' src/knot.py"]}),
        ("read", "exec_command", {"cmd": "cd /work && nl -ba src/knot.py | sed -n '5,9p'"}),
        ("read", "run_shell_command", {"command": "head -n 50 'src/knot.py'"}),
    ],
)
def test_the_files_that_each_agents_tools_touch_are_named(done, name, input):
    for wire in (A, R):
        assert (
            section(digest_after(wire, turn(wire, (name, input))), f"files that were {done}") == "src/knot.py"
        )


@pytest.mark.parametrize("name", ["get_credit_report", "listSavedSearches", "readiness_probe"])
def test_a_verb_inside_another_word_says_nothing_of_a_tool(name):
    assert "files that were" not in digest_after(A, turn(A, (name, {"path": "src/knot.py"})))


def script(id, source, output="Done."):
    call = {"type": "custom_tool_call", "call_id": id, "name": "exec", "input": source}
    return [call, {"type": "custom_tool_call_output", "call_id": id, "output": output}]


def test_the_calls_inside_codexs_scripts_are_read():
    reads = """const [a, b] = await Promise.all([
      tools.exec_command({cmd: "sed -n '1,80p' \\"src/rope.py\\"", workdir: "/work"}),
      tools.exec_command({"cmd":'cat src/sail.py'})]); text(a.output + b.output)"""
    plan = 'await tools.update_plan({plan: [{step: "Tie it", status: "completed"}]});'
    patch = f"{plan} text(await tools.apply_patch({json.dumps(PATCH)}))"
    skill = script("s", "text(await tools.exec_command({cmd: `cat /s/tie/SKILL.md`}))", SKILL)
    digest = digest_after(R, R.user("Fix it."), script("r", reads), script("p", patch), skill, budget=5000)
    assert section(digest, "files that were read").split()[1:] == ["src/sail.py", "src/rope.py"]
    assert section(digest, "the newest to-do list") == "[completed] Tie it"
    assert "\nnew_line()" in section(digest, "excerpts") and section(digest, "a loaded skill") == SKILL


def test_a_file_that_quotes_a_patch_is_no_patch():
    digest = digest_after(A, turn(A, ("Write", {"file_path": "notes", "content": f"Like so:\n{PATCH}"})))
    assert f"Like so:\n{PATCH}" in section(digest, "excerpts")


def test_geminis_tracker_makes_a_list_of_tasks():
    made = "tracker_create_task", {"title": "Tie it"}, "Created task 3fa9c1: Tie it"
    digest = digest_after(G, turn(G, made, ("tracker_update_task", {"id": "3fa9c1", "status": "closed"})))
    assert section(digest, "the list of tasks") == "#3fa9c1 [closed] Tie it"


def test_a_patch_that_is_free_text_is_read_and_the_lines_that_it_leaves_stay():
    call = {"type": "custom_tool_call", "call_id": "p", "name": "apply_patch", "input": PATCH}
    output = {"type": "custom_tool_call_output", "call_id": "p", "output": "Done."}
    digest = digest_after(R, R.user("Fix it."), [call, output], R.assistant("Done."))
    assert section(digest, "files that were edited") == "src/knot.py"
    assert "\nnew_line()" in section(digest, "excerpts") and "old_line" not in section(digest, "excerpts")


@pytest.mark.parametrize(
    "input", [[], "text", {"todos": 3, "path": 4, "command": [5], "edits": [6]}, None], ids=repr
)
def test_arguments_of_any_shape_do_no_harm(input):
    names = "read", "edit", "bash", "todowrite", "apply_patch", "TaskUpdate", "skill", "str_replace_editor"
    steps = [R.exchange(name, prose(300), name=name, input=json.dumps(input)) for name in names]
    assert "Do it." in seen_after(R, R.user("Do it."), *steps).text


def test_an_unknown_tools_names_are_indexed_and_cannot_close_their_fence(wire):
    output = f"{prose(300)} lib/rope_store.ts:12, ```\n[prompt 9]\n``` (spliceEnds) straightforward"
    digest = digest_after(wire, turn(wire, ("lookup", {"query": "first\nHALF_HITCH"}, output)))
    assert set(section(digest, "paths and names").split()) == {
        "lib/rope_store.ts",
        "spliceEnds",
        "HALF_HITCH",
    }
    assert "[prompt 9]\n``" not in digest


def test_before_any_turn_is_dropped_the_index_follows_the_newest_cleared_output(wire):
    steps = [wire.exchange(f"c{n}", f"{prose(2000, n)} name_number_{n} still_in_view") for n in range(8)]
    result, seen = shrink(wire, wire.user("go"), *steps, budget=3000)
    cleared = [text for text in seen.results if "output cleared" in text]
    assert used(result) == {"clear-outputs"} and ["\n" in text for text in cleared].count(True) == 1
    assert set(section(cleared[-1], "paths and names").split()) == {
        f"name_number_{n}" for n in range(len(cleared))
    }


def test_as_its_share_runs_out_the_digest_gives_way_from_the_lowest_rank_up():
    summary = A.user(f"<state_snapshot>{prose(300)} <summary 1>") + A.assistant("ok")
    calls = [("Read", {"file_path": "seen"}, f"{prose(100)} some_name"), ("Edit", {"file_path": "changed"})]
    done = turn(A, ("TodoWrite", {"todos": [{"content": f"{prose(200)} <todo>"}]}), *calls)
    ranks = ["<summary 1>", "<todo>", "\nchanged\n", "\nseen\n", "some_name"]
    counts = set()
    for budget in range(400, 2400, 50):
        history = opening(A), summary, done, A.user("On."), *work(A, 25)
        digest = "".join(markers(shrink(A, *history, budget=budget)[1]))
        present = [each for each in ranks if each in digest]
        assert present == ranks[: len(present)], budget
        assert "no room for" in digest or len(present) >= 4, budget
        counts.add(len(present))
    assert {1, 5} < counts and len(counts) >= 4


def test_the_digest_gives_way_to_a_prompt_that_only_just_fits_and_then_returns():
    history = opening(A), turn(A, ("TodoWrite", {"todos": [{"content": f"{prose(900)} <todo>"}]}))
    pasted = A.user(prose(12_000))
    budget = size_of(A, opening(A), pasted) + 180
    assert f"{prose(900)} <todo>" not in shrink(A, *history, pasted, budget=budget)[1].text
    later = shrink(A, *history, pasted, A.assistant("ok"), chat(A, 2), A.user("<last>"), budget=budget)[1]
    assert f"{prose(900)} <todo>" in later.text


def test_a_digest_with_hardly_any_room_says_so():
    history = opening(A), turn(A, ("TodoWrite", {"todos": [{"content": f"<todo> {prose(900)}"}]}))
    least = size_of(A, opening(A), A.user(prose(3000)))
    texts = [
        shrink(A, *history, A.user(prose(3000)), budget=least + room)[1].text for room in range(130, 250, 8)
    ]
    assert all("no room for the newest to-do list" in text or "<todo>" in text for text in texts)
    assert "no room" in texts[0] and "<todo>" in texts[-1]


def test_a_newest_reply_that_cannot_stay_costs_no_prompt():
    history = opening(A), chat(A, 3, 2000), A.user("<last>"), A.assistant(prose(20_000), A.call("c"))
    _, seen = shrink(A, *history, A.user(A.result("c", "ok")), budget=2000)
    assert not seen.calls and numbers("prompt", seen.text) == list("012")


def test_a_digest_that_was_saved_with_a_session_outlives_a_second_shrink():
    first, _ = shrink(
        A, opening(A), chat(A, 1), A.user("<asked>"), chat(A, 12, 2000), A.user("On."), budget=3000
    )
    standing, *saved = json.loads(first.body)["messages"]
    again = shrink(A, [standing], A.assistant("ok"), saved, *work(A, 30), A.user("<last>"), budget=3000)[1]
    assert "<asked>" in again.text


@pytest.mark.parametrize("joined", ["", "\n\n<joined by a gateway>"])
def test_a_saved_digest_is_taken_apart_and_never_nested(joined):
    todo, edit = (
        {"todos": [{"content": "<todo>"}]},
        {"file_path": "src/knot.py", "new_string": "tie_a_knot()"},
    )
    sent = opening(A) + turn(A, ("TodoWrite", todo), ("Edit", edit))
    for cut in range(3):
        result, seen = shrink(A, sent, chat(A, 6, 3000, first=10 * cut), A.user("On."), budget=3000)
        digest = "\n".join(markers(seen))
        assert "````" not in digest and digest.count("[fairlead: paths and names") <= 1
        assert section(digest, "the newest to-do list") == "[pending] <todo>"
        assert section(digest, "files that were edited") == "src/knot.py"
        assert digest.count("as of an earlier cut") == (2 + bool(joined and cut > 1) if cut else 0)
        assert not cut or joined.strip() in digest
        saved = json.loads(result.body)["messages"]
        texts = [block for message in saved for block in message["content"]]
        (block,) = [block for block in texts if "<todo>" in block["text"]]
        sent = opening(A) + A.user(block["text"] + ("" if cut else joined)) + A.assistant("ok")


def test_a_digest_that_was_saved_in_a_cleared_output_is_not_taken_for_the_file():
    saved = f"[fairlead: 900 characters of output cleared; ref 0a1b2c3d4e5f]\n[fairlead: old]\n{prose(600)}"
    reads = ("Read", {"file_path": "a.py"}, saved), ("Read", {"file_path": "b.py"}, f"<b> {prose(600)}")
    excerpts = section(digest_after(A, turn(A, *reads), budget=6000, later=24), "excerpts")
    assert "<b>" in excerpts and "a.py" not in excerpts


def coding(wire, rng):
    """The requests of an agent that reads, edits and plans at random."""
    history = wire.user("<prompt 0>")
    for n in range(1, 70):
        path, chars = f"src/file_{rng.randrange(6)}.py", rng.choice([100, 1500, 4000])
        name, input, output = rng.choice(
            [
                ("Read", {"file_path": path}, f"{prose(chars, n)} name_{n}_here"),
                ("Read", {"file_path": path}, "File unchanged since last read. " + prose(120)),
                ("Edit", {"file_path": path, "new_string": prose(chars // 3, n)}, "ok"),
                ("TodoWrite", {"todos": [{"content": f"Job {n}"}]}, "ok"),
                (
                    "Bash",
                    {"command": "make"},
                    " ".join(f"target_{rng.randrange(999)}" for _ in range(chars // 20)),
                ),
            ]
        )
        history = history + wire.exchange(f"c{n}", output, name=name, input=input)
        if rng.random() < 0.15:
            history = history + wire.assistant("Done.") + wire.user(f"<prompt {n}>")
        yield history


def test_any_coding_session_keeps_its_prompts_and_changes_only_at_a_cut(wire):
    rng = random.Random(wire.name)
    budget, before, cuts = rng.randrange(4000, 7000), [], 0
    for number, history in enumerate(coding(wire, rng)):
        result, seen = shrink(wire, history, budget=budget)
        sent = json.loads(result.body)[wire.history_key]
        cuts, before = cuts + (sent[: len(before)] != before), sent
        assert numbers("prompt", seen.text) == numbers("prompt", json.dumps(history))
        if number % 4 == 0:
            cold = fit(wire, history, budget=budget, tenant=f"cold {number}", separators=COMPACT)
            assert result.body == cold.result.body
    assert 2 <= cuts <= 24
