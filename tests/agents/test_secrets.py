"""Real agents edit and use a key that the provider never sees."""

import json
from itertools import pairwise

import msgspec

from tests.agents.drivers import KEY
from tests.agents.model import DONE
from tests.agents.screen import Screen
from tests.made_up import RULES_CACHE
from tests.proxy.masking.support import PASSWORD, TOKEN, all_that_is_kept, placeholders
from tests.standin import Call, Reply

ENV = f"DEBUG=1\nGITHUB_TOKEN={TOKEN}\nDB_PASSWORD={PASSWORD}\n"
# It has no format, and no name where the command prints it. Only the agent's environment gives it away.
PHRASE = "bowline-on-a-bight"


def in_threes(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


def work_with_secrets(agent, edit, shell, history_key, *arguments):
    provider, file = agent.provider, agent.file(".env", ENV)
    agent.env |= {"KF_RULE_CACHE_DIR": RULES_CACHE, "BACKUP_PASSPHRASE": PHRASE}
    agent.file("notes.txt", PHRASE)
    steps = iter(
        [
            lambda: agent.read(file),
            lambda token, password: edit(file, f"GITHUB_TOKEN={token}", f"GH_TOKEN={token}"),
            lambda token, password: shell(f"printf %s {token} > used.txt; cat used.txt notes.txt"),
        ]
    )

    def respond(attempt):
        names = placeholders("\n".join(attempt.seen.results[:1]))
        if step := next(steps, None):
            return Reply(f"On to {names}.", [step(*names)], thinking=f"I have {names}.", cut=in_threes)
        return Reply(f"{DONE} It was {names[1]}", cut=in_threes)

    provider.respond = respond

    run = agent.through("Rename the token, and use it.", *arguments, options=["--secrets", "mask"])

    assert run.status == 0 and f"{DONE} It was {PASSWORD}" in run.stdout, run
    assert (agent.project / ".env").read_text() == ENV.replace("GITHUB_TOKEN", "GH_TOKEN")
    assert (agent.project / "used.txt").read_text() == TOKEN
    assert {change["reason"] for change in run.changes if change["rule"] == "secret"} == {
        "github-pat",
        "password",
        "backup-passphrase",
    }
    kept = all_that_is_kept(agent.home / "data")
    assert "github-pat" in kept
    for text in (kept, *(attempt.raw.decode() for attempt in provider.attempts)):
        assert not any(secret in text for secret in (TOKEN, PASSWORD[:6], PHRASE))

    assert not provider.refused and len(provider.accepted) == 4
    for earlier, later in pairwise(provider.accepted):
        assert later.seen.prefixes[: len(earlier.seen.prefixes)] == earlier.seen.prefixes
    return [history_in(attempt.raw, history_key) for attempt in provider.accepted]


def history_in(raw, key):
    """The bytes of each message."""
    history = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])[key]
    return list(map(bytes, msgspec.json.decode(history, type=list[msgspec.Raw])))


def test_claude_code(claude):
    histories = work_with_secrets(
        claude,
        lambda file, old, new: Call("Edit", {"file_path": file, "old_string": old, "new_string": new}),
        lambda command: Call("Bash", {"command": command}),
        "messages",
        "--allowedTools=Read,Edit,Bash",
    )
    for earlier, later in pairwise(histories):
        # Claude Code moves its cache marks on, and with them changes the messages that had one.
        unmarked = [
            (old, new) for old, new in zip(earlier, later, strict=False) if b"cache_control" not in old
        ]
        assert all(old == new for old, new in unmarked)


def test_codex(codex):
    def edit(file, old, new):
        patch = f"*** Begin Patch\n*** Update File: {file}\n@@\n-{old}\n+{new}\n*** End Patch"
        return Call("exec", f"text(await tools.apply_patch({json.dumps(patch)}))")

    def shell(command):
        return Call("exec", f"text((await tools.exec_command({{cmd: '{command}', login: false}})).output)")

    histories = work_with_secrets(codex, edit, shell, "input")
    for earlier, later in pairwise(histories):
        assert later[: len(earlier)] == earlier


class Project:
    """A model that reads .env, delegates, summarises, and in the end writes the file anew from memory."""

    def __init__(self, agent, delegate, write):
        self.agent, self.delegate, self.write = agent, delegate, write
        self.file, self.names, self.done = agent.file(".env", ENV), [], set()
        agent.env["KF_RULE_CACHE_DIR"] = RULES_CACHE
        agent.provider.respond = self

    def __call__(self, attempt):
        self.names = self.names or placeholders("\n".join(attempt.seen.results))
        said = attempt.seen.said("user")
        if self.agent.wants_summary(attempt):
            self.done.add("summary")
            return Reply(f"<summary>\nThe database opens with {self.names[1]} for now.</summary>")
        is_a_new_thread = "Look at" not in said and "summary" not in self.done
        if "Try the login" in said or (is_a_new_thread and b"Try the login" in attempt.raw):
            self.done.add("subagent")
            return Reply(f"It took {self.names[1]}, as you said.")
        if "Rewrite the file" in said:
            self.done.add("rewriting")
            text = "DEBUG=0\nGITHUB_TOKEN={}\nDB_PASSWORD={}\n".format(*self.names)
            return self.next_of([lambda: self.write(self.file, text)], "rewrite", "It is rewritten.")
        if "Look at" not in said or not attempt.body.get("tools", True):
            return Reply("Fine.")
        return self.next_of([lambda: self.agent.read(self.file), *self.delegate(self.names)], "look", DONE)

    def next_of(self, steps, job, ending):
        for number, step in enumerate(steps):
            if (job, number) not in self.done:
                self.done.add((job, number))
                return Reply(calls=[step()], cut=in_threes)
        return Reply(ending)

    def forget(self):
        """No later request can get the values from the file."""
        (self.agent.project / ".env").unlink()

    def check(self):
        assert {"subagent", "summary", "rewriting"} <= self.done
        assert (self.agent.project / ".env").read_text() == ENV.replace("DEBUG=1", "DEBUG=0")
        sent = [attempt.raw.decode() for attempt in self.agent.provider.attempts]
        for text in (all_that_is_kept(self.agent.home / "data"), *sent):
            assert TOKEN not in text and PASSWORD[:6] not in text


MASK = ["--secrets", "mask"]
# The down arrow, and Enter.
YES = "\x1b[B\r"


def claudes_project(claude):
    def delegate(names):
        task = {"description": "Log in", "subagent_type": "general-purpose", "run_in_background": False}
        return [lambda: Call("Agent", task | {"prompt": f"Try the login with {names[1]} now."})]

    return Project(claude, delegate, lambda file, text: Call("Write", {"file_path": file, "content": text}))


def test_claude_code_delegates_compacts_and_is_resumed(claude):
    project = claudes_project(claude)
    first = claude.through("Look at the settings.", "--allowedTools=Agent", options=MASK)
    assert "2 secrets masked" in first.stderr and "DB_PASSWORD to Agent" in first.stderr, first
    assert f"fairlead run --secrets=mask claude --resume {claude.transcript.stem}" in first.stderr
    project.forget()
    claude.through("/compact", resume=True, options=MASK)
    claude.through("Rewrite the file.", "--allowedTools=Write", resume=True, options=MASK)
    project.check()


def test_claude_code_in_a_terminal_sends_its_permission_rules_masked(claude, provider):
    project = claudes_project(claude)
    trusted = {str(claude.project): {"hasTrustDialogAccepted": True}}
    approved = {"approved": [KEY[-20:]], "rejected": []}
    claude.write(
        ".claude.json",
        {"hasCompletedOnboarding": True, "customApiKeyResponses": approved, "projects": trusted},
    )
    rules = ["Read", "Write", "Edit", "Agent", f"Bash(GITHUB_TOKEN={TOKEN} gh:*)"]
    claude.write(".claude/settings.json", {"permissions": {"allow": rules}})

    with Screen(claude, "run", *MASK, "claude", "Look at the settings.") as screen:
        # The stand-in does not run auto mode's check, so the user approves the subagent.
        screen.wait_for("enter to stay in auto mode")
        screen.wait_for(DONE, YES, again=True)
        project.forget()
        screen.wait_for("/compact", "/compact")
        screen.wait_for("Compacted", "\r", again=True)
    with Screen(claude, "run", *MASK, "claude", "--continue", "Rewrite the file.") as screen:
        screen.wait_for("It is rewritten.", YES, again=True)

    project.check()
    assert any("FLSECRET_github-pat" in json.dumps(one.body.get("safeguards")) for one in provider.attempts)


def test_codex_delegates_compacts_and_is_resumed(codex):
    def delegate(names):
        task, more = {"task_name": "login", "fork_turns": "none"}, {"namespace": "collaboration"}
        plain = more | {"encrypted_function_args": []}
        return [
            lambda: Call(
                "spawn_agent", task | {"message": f"Try the login with {names[1]} now."}, more=plain
            ),
            lambda: Call("wait_agent", more=more),
        ]

    def write(file, text):
        # The password has a quote and a backslash, which only a raw string keeps.
        command = f"String.raw`cat > {file} <<'END'\n{text}END`"
        return Call("exec", f"text((await tools.exec_command({{cmd: {command}, login: false}})).output)")

    project = Project(codex, delegate, write)
    codex.through("Look at the settings.", options=MASK)
    project.forget()
    codex.compact_at(100)
    codex.through("Go on.", resume=True, options=MASK)
    codex.compact_at(None)
    codex.through("Rewrite the file.", resume=True, options=MASK)
    project.check()
