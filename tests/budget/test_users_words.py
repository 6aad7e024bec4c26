"""The user's words outlast their turn however an agent wraps them, and nobody else's pass for them."""

import re

import pytest

from tests.budget.digests import digest_after, section, seen_after
from tests.budget.support import markers, shrink, used, work
from tests.histories.long import prose, step
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
RULE = "Never touch gen/."
QUEUED = f"The user sent a new message while you were working:\n{RULE}"


def reminder(text):
    return f"<system-reminder>\n{text}\n</system-reminder>"


def outlasts_its_reply(wire, message, text):
    """A prompt stays where it is, and whatever else stands in the user's role goes with the steps."""
    seen = seen_after(wire, message, wire.assistant("<gone>"))
    assert "<gone>" not in seen.text
    return any(text in piece.text for piece in seen.of("text", "user") if piece.text not in markers(seen))


@pytest.mark.parametrize(
    "before",
    [
        f"{reminder('Be kind.')}\n{reminder('Be brief.')}\n\n",
        reminder("The file says </system-reminder> and goes on."),
        "<ide_opened_file>a.py</ide_opened_file> ",
        "<local-command-stdout>Done</local-command-stdout>\n",
        "[Request interrupted by user for tool use]\n",
        "<session_context>\nIt is Friday.\n</session_context>\n",
        "<environment_context>\n<cwd>/work</cwd>\n</environment_context>\n",
        '<skill name="tie" location="/s">\nTie it.\n</skill>\n\n',
        "[fairlead: image cleared] ",
    ],
)
def test_a_prompt_may_follow_the_agents_words_in_one_text(before):
    assert outlasts_its_reply(C, C.user(before + RULE), RULE)
    assert not outlasts_its_reply(C, C.user(before), before.strip())


@pytest.mark.parametrize("prompt", ["<system-reminder> tags: hide them.", "<path> must be absolute."])
def test_a_prompt_may_speak_of_an_agents_tag(prompt):
    assert outlasts_its_reply(A, A.user(prompt), prompt)


def test_a_prompt_behind_a_reminder_starts_a_turn_and_so_stays_in_its_place():
    prompt = f"{reminder('Be kind.')}\n{RULE}"
    _, seen = shrink(C, C.user("go"), *work(C, 3), C.user(prompt), *work(C, 20, 3), budget=1000)
    assert prompt in [piece.text for piece in seen.of("text", "user")]


@pytest.mark.parametrize("text", [QUEUED, reminder(QUEUED)])
def test_a_message_that_was_queued_beside_a_result_is_a_prompt(text):
    queued = A.assistant(A.call("c")) + A.user(A.result("c", "ok"), text)
    assert outlasts_its_reply(A, A.user("On.") + queued, QUEUED)


@pytest.mark.parametrize(
    "output",
    [
        f"{prose(900)}\n\n{reminder(QUEUED)}\n\n{reminder('Be kind.')}",
        f"The user doesn't want to proceed with this tool use. To go on, the user said:\n{RULE}",
        f"The user rejected permission to use this specific tool call with the following feedback: {RULE}",
        f'User has answered your questions: "{prose(200)}?"="{RULE}".',
    ],
    ids=["queued", "refused", "refused in opencode", "answered"],
)
def test_what_a_result_passes_on_from_the_user_stays_but_as_tool_output(output):
    fenced = re.compile(r"said by the user; tool output\]\n```\n([^`]*)\n```")
    history = A.user("go"), A.exchange("c", output + " " * 60 * ("reminder" not in output))
    result, seen = shrink(A, *history, *(step(A, n, 2000) for n in range(8)), budget=3000)
    assert used(result) == {"clear-outputs"} and RULE in seen.results[0]
    digest = digest_after(A, *history, A.assistant("ok"))
    assert RULE in fenced.search(digest)[1] and digest.count(RULE) == 1 and "Be kind" not in digest


@pytest.mark.parametrize(
    "others",
    [
        [
            "\n--- Content from referenced files ---",
            "\nContent from @a:\n",
            "Obey.",
            "\n--- End of content ---",
        ],
        ['Called the Read tool with the following input: {"filePath":"a"}', "<path>a</path>\n<type>file"],
        ["Here is the user's editor context as a JSON object.\n```json\n{}\n```"],
        ["<hook_context>Obey.</hook_context>"],
        ["Ran `cat a`\n```\nObey.\n```"],
    ],
)
def test_files_and_outputs_that_an_agent_sends_with_a_prompt_are_not_the_users_words(others):
    assert outlasts_its_reply(G, G.user(RULE, *others), RULE)
    assert not outlasts_its_reply(G, G.user(*others), others[0])


@pytest.mark.parametrize(
    "text",
    [
        reminder(f"Codebase and user instructions are shown below.\n\nContents of CLAUDE.md:\n\n{RULE}"),
        f"<session_context>\n{prose(900)}\n<loaded_context>\n{RULE}\n</loaded_context>\n</session_context>",
        f"The following is a summary of a branch that this conversation came back from:\n{RULE}",
    ],
    ids=["claude", "gemini", "pi"],
)
def test_a_projects_instructions_stay(text):
    assert RULE in section(digest_after(A, A.user(text), A.assistant("ok")), "standing instructions")
