"""What people said to each other goes last, and the digest never reads as a part of it."""

import json
from itertools import pairwise

import pytest

from fairlead.proxy import repair
from tests.budget.digests import digest_after, section, turn
from tests.budget.support import markers, numbers, shrink, size_of, used, work
from tests.histories.long import prose, step, turns
from tests.standin import Quirks, check, seals
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
PLANS, BACKUPS = "Plan A keeps them, plan B moves them. Which?", "Shall I delete the three backups?"


def editing(wire, first, count):
    return [
        wire.exchange(f"e{n}", "ok", name="Edit", input={"file_path": f"src/f{n}.py", "old": prose(600, n)})
        for n in range(first, first + count)
    ]


def test_each_question_stays_beside_its_answer_and_the_digest_stands_before_them(wire):
    history = (
        *(wire.user("Tidy up."), *editing(wire, 0, 12), wire.assistant(PLANS)),
        *(wire.user("Go with B"), *editing(wire, 12, 12), wire.assistant(BACKUPS)),
        *(wire.user("Yes, delete them all"), *editing(wire, 24, 30)),
    )
    result, seen = shrink(wire, *history, budget=3000)
    assert used(result) == {"drop-steps"} and seen.said("assistant") == f"{PLANS}\n{BACKUPS}"
    assert f"{PLANS}\nGo with B\n" in seen.text
    before, _, after = seen.text.partition(f"{BACKUPS}\nYes, delete them all\n")
    assert "src/f30.py" in section(before, "files that were edited")
    assert after.startswith("[fairlead: earlier steps of this turn") and after.count("[fairlead") == 1


def test_a_reply_is_told_from_one_that_took_no_steps(wire):
    history = (
        wire.user("a"),
        wire.assistant("<at once>"),
        wire.user("b"),
        *work(wire, 30),
        wire.assistant("<done>"),
    )
    texts = [
        piece.text
        for piece in shrink(wire, *history, *turns(wire, 1), wire.user("c"), budget=1200)[1].of("text")
    ]
    before = {reply: earlier for earlier, reply in pairwise(texts)}
    assert before["<at once>"] == "a" and texts[texts.index("b") + 1].startswith("[fairlead: earlier steps")


def test_the_reply_that_a_prompt_answers_may_be_followed_by_a_silent_step():
    asked = A.assistant(PLANS, A.call("todo")) + A.user(A.result("todo", "ok"))
    _, seen = shrink(A, A.user("go"), asked, step(A, 1, 10), A.user("B"), *work(A, 20), budget=900)
    assert PLANS in seen.said("assistant")


def test_one_huge_output_is_trimmed_and_costs_no_dialogue(wire):
    history = turns(wire, 8, chars=10, reply=1000), wire.user("<last>"), step(wire, 9, 24_000)
    result, seen = shrink(wire, *history, budget=size_of(wire, *history[1:]) + 300)
    assert "trim-outputs" in used(result) and numbers("reply", seen.text) == list("01234567")


def test_a_paste_that_must_go_anyway_takes_no_reply_along():
    history = (
        turns(A, 3, chars=10),
        A.user(f"<head 0> {prose(16_000)}"),
        A.assistant("ok"),
        turns(A, 2, first=3),
    )
    _, seen = shrink(A, *history, A.user("<last>"), *work(A, 20), budget=5000)
    assert numbers("reply", seen.text) == list("01234") and "<head 0>" in "".join(markers(seen))


def test_signed_thinking_is_valid_in_every_request_while_steps_are_dropped():
    history = A.user("go")
    for number in range(45):
        result = repair(A.request(history, tools=()), budget_tokens=2500)
        seen = check("anthropic", result.body, Quirks(bound_thinking=True))
        thought = A.thinking(f"thought {number}", seals.sign_thinking(f"thought {number}", seen))
        if number % 5 == 4:
            history = history + A.assistant(thought, f"<reply {number}>") + A.user("On.")
        else:
            reply, answer = work(A, 1, number)[0]
            history = history + A.assistant(thought, *reply["content"]) + [answer]
    assert "drop-steps" in used(result) and len(numbers("reply", seen.text)) == 8


def test_a_final_reply_keeps_its_reasoning_item():
    history = [R.user("go"), *work(R, 20), R.assistant(R.thinking("<thought>"), PLANS), R.user("B")]
    _, seen = shrink(R, *history, *work(R, 20, 20), budget=1200)
    assert "<thought>" in str(seen.reasoning) and PLANS in seen.text


@pytest.mark.parametrize(
    "reported",
    [
        A.exchange("t", f"<found 1> {prose(900)}", name="Task", input={"prompt": "Look."}),
        A.assistant("Waiting.") + A.user(f"<task-notification><found 1> {prose(900)}</task-notification>"),
    ],
    ids=["awaited", "in the background"],
)
def test_a_subagents_report_outlives_its_step(reported):
    _, seen = shrink(A, A.user("go"), reported, *work(A, 40), A.user("On."), *work(A, 9, 40), budget=3000)
    assert f"<found 1> {prose(900)}" in section(seen.text, "a subagent's report")


def test_a_background_commands_output_is_no_report():
    log = f"<retrieval_status>success</retrieval_status>\n<task_type>local_bash</task_type>\n{prose(900)}"
    assert "report" not in digest_after(A, turn(A, ("TaskOutput", {"task_id": "b1"}, log)))


def test_an_answer_through_codexs_tool_keeps_its_question():
    asked = "request_user_input", {"questions": [{"id": "q", "question": BACKUPS}]}, '{"q": "Yes"}'
    digest = digest_after(R, turn(R, asked))
    assert BACKUPS in digest and 'Answered: {"q": "Yes"}' in digest


def test_the_models_last_remarks_in_the_dropped_steps_stay():
    _, seen = shrink(A, A.user("go"), *editing(A, 0, 1), step(A, "a", 20_000), *work(A, 90), budget=9000)
    first_kept = int(numbers("step", seen.said("assistant"))[0])
    assert numbers("step", section(seen.text, "the assistant's last remarks"))[-1] == str(first_kept - 1)


def test_of_a_long_file_the_passage_that_the_agent_searched_for_stays_without_line_numbers():
    lines = [f"{n + 1:6}\t{prose(60, n)}" for n in range(600)]
    lines[400] = "   401\tdef splice_ends(rope):"
    calls = ("Read", {"file_path": "rope.py"}, "\n".join(lines)), ("Grep", {"pattern": "splice_ends"})
    excerpts = section(digest_after(A, turn(A, *calls), budget=12_000, later=30), "excerpts")
    assert "\ndef splice_ends(rope):\n" in excerpts and "\n...\n" in excerpts


def test_a_method_is_no_name():
    digest = digest_after(A, turn(A, ("run", {}, f"{prose(2000)} line().startswith(x) ./.github/ci_job.yml")))
    assert section(digest, "paths and names") == "./.github/ci_job.yml"


@pytest.mark.parametrize(
    ("wire", "asking"),
    [
        (A, A.user("Your task is to create a detailed summary of the conversation so far.")),
        (R, R.user("You are performing a CONTEXT CHECKPOINT COMPACTION. Create a handoff summary.")),
        (R, [{"type": "compaction_trigger"}]),
        (G, G.user("First, reason in your scratchpad. Then, generate the updated <state_snapshot>.")),
    ],
    ids=["claude", "codex", "codex's item", "gemini"],
)
def test_a_request_for_a_summary_loses_no_more_than_it_must(wire, asking):
    history = turns(wire, 20)
    budget = size_of(wire, history) - 1000
    kept = [
        len(
            numbers(
                "output",
                repair(
                    wire.request(history, last, tools=()),
                    wire.name,
                    budget_tokens=budget,
                    model="claude-sonnet-4-5",
                ).body.decode(),
            )
        )
        for last in (asking, wire.user("Go on."))
    ]
    assert kept[0] >= 16 > kept[1]


@pytest.mark.parametrize(
    ("wire", "announced", "tool"),
    [
        (
            A,
            "The following deferred tools are now available:\nmcp__fairlead-run__recall",
            "mcp__fairlead-run__recall",
        ),
        (R, "<tools>\nDeferred tool namespaces:\n- mcp__fairlead_run\n</tools>", "mcp__fairlead_run__recall"),
    ],
)
def test_the_note_names_a_deferred_recall_tool(wire, announced, tool):
    history = wire.user("go"), wire.message("system", announced), *work(wire, 30)
    assert f"call the tool {tool} with" in shrink(wire, *history, budget=1500)[1].text


def test_the_note_names_a_recall_tool_that_is_announced_before_the_first_prompt():
    history = (
        R.message("system", "Deferred tool namespaces:\n- mcp__fairlead_run"),
        R.user("go"),
        *work(R, 30),
    )
    assert (
        "call the tool mcp__fairlead_run__recall with"
        in shrink(R, *history, *work(R, 30), budget=1500)[1].text
    )


@pytest.mark.parametrize(
    "later", [lambda w: work(w, 40), lambda w: [step(w, 0, 30_000)]], ids=["drop", "trim"]
)
def test_the_note_is_there_only_if_the_request_offers_recall(wire, later):
    request = wire.request(wire.user("go"), *later(wire))
    key = next(key for key in ("tools", "toolConfig") if key in request)
    assert b"recall" not in repair(request, wire.name, budget_tokens=3000).body
    request[key] = json.loads(json.dumps(request[key]).replace('"read"', '"fairlead-run_recall"', 1))
    assert b"call the tool fairlead-run_recall with" in repair(request, wire.name, budget_tokens=3000).body
