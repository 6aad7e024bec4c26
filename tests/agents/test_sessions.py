"""Sessions that the real agents made, repaired or converted, and resumed by the real agents with no proxy."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

from tests.agents.conftest import CHOSEN
from tests.agents.drivers import DRIVERS, PICTURE, OpenCode2
from tests.agents.model import DONE, SUMMARY, Worker, prose
from tests.proxy.sessions import samples
from tests.standin import Call, Reply, media

KNOT = media.jpeg()
WAIT = "touch started; sleep 30"
WAITING = {
    "claude": (Call("Bash", {"command": WAIT}), ["--allowedTools=Bash"]),
    "codex": (Call("exec", f"text(await tools.exec_command({{cmd: '{WAIT}', login: false}}))"), []),
    "opencode": (Call("bash", {"command": WAIT, "description": "Wait"}), []),
    "opencode2": (Call("shell", {"command": WAIT}), ["--standalone"]),
    "gemini": (Call("run_shell_command", {"command": WAIT}), ["--allowed-tools", "run_shell_command"]),
}


def work(agent):
    """A prompt with a picture, calls in parallel, and then a call that the user interrupts."""
    for name in ("CLAUDE.md", "AGENTS.md", "GEMINI.md"):
        agent.file(name, "House rule: tabs.")
    shot = agent.file("shot.png", PICTURE)
    calls = [
        agent.read(agent.file("ropes.txt", "All about ropes.")),
        agent.look(agent.file("knot.jpg", KNOT)),
    ]
    if agent.name != "codex":
        calls.append(agent.read(agent.file("chart.pdf", media.pdf(text="Soundings"))))
    agent.provider.script(Reply("Reading.", calls, thinking="All at once."), Reply(DONE, thinking="Enough."))
    attach = {"codex": ["-i", shot], "opencode": ["-f", shot]}.get(agent.name, [])
    assert agent.direct("What is on @shot.png here?", *attach).status == 0
    images = agent.provider.seen.images
    for name in ("CLAUDE.md", "AGENTS.md", "GEMINI.md"):
        (agent.project / name).unlink()

    call, allow = WAITING["opencode2" if isinstance(agent, OpenCode2) else agent.name]
    agent.provider.script(Reply("Waiting.", [call]))
    words = [agent.name, *agent.arguments("Now wait.", True), *allow]
    with subprocess.Popen(
        words, env=agent.env, cwd=agent.project, stdin=subprocess.DEVNULL, start_new_session=True
    ) as child:
        while not (agent.project / "started").exists() and child.poll() is None:
            time.sleep(0.05)
        time.sleep(0.5)
        os.killpg(child.pid, signal.SIGINT)
    return images, len(calls) + 1


def report(agent, *words):
    run = agent.fairlead(*words, "--json")
    assert run.status == 0, run
    return json.loads(run.stdout)


def resume(agent, report):
    """Runs the printed line, headless, and returns what the model saw of its first request."""
    *preparing, last = report["resume"].split(" && ")
    if preparing:
        assert agent.execute("sh", "-c", " && ".join(preparing)).status == 0
    # The driver names the model itself.
    _, *session = last.partition(" --model")[0].split()
    agent.provider.attempts.clear()
    if agent.name == "codex":
        run = agent.execute("codex", "exec", "--skip-git-repo-check", *session, "Go on.")
    else:
        run = agent.direct("Go on.", *session)
    first = next(attempt for attempt in agent.provider.attempts if attempt.dialect and not attempt.counting)
    assert run.status == 0 and not first.refusal, (run, first)
    return first.seen


def saved_file(agent, id=""):
    (session,) = (found for found in report(agent, "sessions", "--from", agent.name) if id in found["id"])
    if session["file"]:
        return Path(session["file"])
    export = "session export --standalone" if isinstance(agent, OpenCode2) else "export"
    agent.execute("sh", "-c", f"opencode {export} {session['id']} > export.json 2>&1")
    return agent.project / "export.json"


def test_every_other_agent_resumes_its_session(agent, drive):
    images, calls = work(agent)
    assert KNOT in images
    (original,) = report(agent, "sessions")
    assert "What is on" in original["prompt"]

    def verify(seen, target):
        said, results = seen.said("user"), "\n".join(seen.results)
        assert "What is on @shot.png here?" in said and "Now wait." in said, target
        assert all(words in seen.said("assistant") for words in ("Reading.", DONE, "Waiting.")), target
        assert len(seen.calls) == len(seen.results) == calls and "All about ropes." in results, target
        assert sorted(seen.images) == sorted(images), target
        assert agent.name == "codex" or seen.documents or "Soundings" in results, target
        assert "House rule" not in seen.text and "All at once." not in seen.text and not seen.reasoning, (
            target
        )

    for name in (name for name in CHOSEN if DRIVERS[name].name != agent.name):
        target = drive(name)
        file = saved_file(agent, original["id"])
        there = report(target, "convert", original["id"] if original["file"] else file, "--to", target.name)
        verify(resume(target, there), name)

        newest = ["--from", target.name, "--last"]
        back = report(
            agent,
            "convert",
            *([saved_file(target, there["id"])] if target.name == "opencode" else newest),
            "--to",
            agent.name,
        )
        verify(seen := resume(agent, back), f"back from {name}")
        assert seen.said("user").count("Go on.") == 2


def test_opencode_resumes_with_a_model_that_it_has(opencode, provider):
    rows = samples.transcript(("user", "Hello."), ("assistant", "Hello to you."))
    rows[-1]["message"]["model"] = "claude-unheard-of"

    there = report(opencode, "convert", opencode.file("old.jsonl", samples.lines(rows)), "--to", "opencode")
    run = opencode.execute("opencode", "run", "--session", there["id"], "Go on.")

    assert run.status == 0 and "Hello to you." in provider.seen.text, run


def test_it_resumes_a_repaired_copy(agent, provider):
    provider.script(Reply("Reading.", [agent.read(agent.file("ropes.txt", "All about ropes."))]), Reply(DONE))
    agent.direct("Read it.")
    assert report(agent, "check", "--last")["changes"] == []
    agent.poison()
    original = (file := saved_file(agent)).read_bytes()

    repaired = report(agent, "check", file, "--output", "repaired.json" + "l" * (agent.name != "opencode"))
    seen = resume(agent, repaired)

    assert repaired["changes"] and file.read_bytes() == original
    assert "Read it." in seen.said("user") and "All about ropes." in seen.results[0]
    assert len(seen.images) == (agent.name != "codex")


def test_a_compacted_session_can_be_shrunk_and_converted(agent, provider):
    agent.compact_at({"claude": 30_000, "codex": 20_000, "opencode": 16_000, "gemini": 14_000}[agent.name])
    worker = Worker(agent, steps=4, reads=4000)
    if agent.name == "gemini":
        # It summarises only when it gets a prompt.
        worker.says, worker.reads = 4000, 20
        agent.direct("Describe every part.")
    run = agent.direct("Read every part.", resume=agent.name == "gemini")
    assert run.status == 0 and worker.summarised, run
    agent.env.pop("CLAUDE_AUTOCOMPACT_PCT_OVERRIDE", None)
    agent.configure()
    file = saved_file(agent)

    # A rollout holds Codex's system prompt and tools too.
    budget = 15_000 if agent.name == "codex" else 1500
    converted = agent.fairlead("convert", file, "--to", "claude", "--output", "-").stdout
    seen = resume(agent, report(agent, "check", file, "--budget-tokens", budget, "--output", agent.project))

    # Only OpenAI can read Codex's summary, so its turns are carried instead.
    assert ("part3.txt" if agent.name == "codex" else SUMMARY) in converted and DONE in converted
    assert DONE in seen.said("assistant")
    assert len(seen.said("tool") + seen.said("assistant")) < 10_000


def test_it_cuts_nothing_from_a_long_conversion_that_the_report_does_not_name(agent, provider):
    def step(number, *content):
        yield "assistant", [{"type": "tool_use", "id": f"c{number}", "name": "Read", "input": {}}]
        yield "user", [{"type": "tool_result", "tool_use_id": f"c{number}", "content": content}]

    def turn(number):
        yield "user", f"Prompt {number}."
        yield from step(number, samples.text(prose(8000, number)))
        yield "assistant", f"Reply {number}."

    screenshot = step(99, samples.text(prose(300, 99)), samples.image(PICTURE))
    rows = samples.transcript(
        ("user", "Look."),
        *screenshot,
        ("assistant", "Seen."),
        *(row for number in range(15) for row in turn(number)),
    )
    model = ["--model", agent.model] if agent.name == "opencode" else []

    there = report(
        agent, "convert", agent.file("long.jsonl", samples.lines(rows)), "--to", agent.name, *model
    )
    assert not provider.attempts, "asking for the window reached the provider"
    first = resume(agent, there)
    second = resume(agent, there)

    assert not there["changes"] and there["tokens_sent"] > 100_000
    for seen in (first, second):
        assert seen.images == [PICTURE] and all(f"Reply {number}." in seen.text for number in range(15))
        is_whole = all(prose(8000, number) in seen.text for number in range(15))
        assert is_whole != bool(there["agent_will"])
