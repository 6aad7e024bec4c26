"""`fairlead run`, with small programs as the child."""

import contextlib
import json
import os
import pty
import select
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

from fairlead.proxy.cli import main
from tests.agents.drivers import OPENCODE_PART, PICTURE
from tests.agents.home import FAIRLEAD, Outcome
from tests.agents.model import prose
from tests.standin import Refusal
from tests.standin.wire import WIRES

POST = """
import os, sys, urllib.request
def post(body):
    request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body.encode())
    return urllib.request.urlopen(request).status
"""
BROKEN = json.dumps(
    {
        "model": "claude-opus-5-5",
        "max_tokens": 9,
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Look."}, OPENCODE_PART]}],
    }
)


@pytest.fixture(autouse=True)
def base_url(user, provider):
    user.env["ANTHROPIC_BASE_URL"] = provider.url


@pytest.fixture
def run(user, monkeypatch, capfd):
    """`fairlead run` in this process. Its proxy and its child are processes of their own."""
    monkeypatch.setattr("os.environ", user.env)
    monkeypatch.chdir(user.project)
    on_interrupt = signal.getsignal(signal.SIGINT)

    def run(*words, **variables):
        user.env |= variables
        try:
            return Outcome(main(["run", *map(str, words)]), *capfd.readouterr(), records=[])
        finally:
            # The command ignores Ctrl-C once its child has ended.
            signal.signal(signal.SIGINT, on_interrupt)

    return run


def python(code):
    return "--", sys.executable, "-c", POST + code


def start(user, code):
    pipes = {"stdout": subprocess.PIPE, "stdin": subprocess.PIPE, "text": True}
    return subprocess.Popen([FAIRLEAD, "run", *python(code)], env=user.env, start_new_session=True, **pipes)


def test_the_childs_requests_are_repaired_and_its_output_and_status_are_its_own(user, provider, fairlead):
    code = "body = sys.stdin.read(); print(post(body), post(body), sys.argv[1:]); sys.exit(7)"

    run = user.fairlead("run", *python(code), "--mode", "--", "-h", input=BROKEN)

    assert (run.status, run.stdout) == (7, "200 200 ['--mode', '--', '-h']\n")
    assert provider.seen.images == [PICTURE]
    first, rule, more = run.stderr.splitlines()
    assert first == "fairlead: 2 requests, 2 changed."
    assert rule.split() == ["1", run.changes[0]["rule"], "(lossless)"]
    assert more.split("`")[1] == "fairlead audit open"
    status, listing, errors = fairlead("audit", "list")
    assert status == 0 and "claude-opus-5-5" in listing, errors


def test_the_summary_names_a_server_that_speaks_another_api_and_how_to_open_the_records(user, provider, run):
    provider.respond = lambda _: Refusal("Not Found", 404, body={"detail": "Not Found"})
    config = user.write("own.toml", 'data_dir = "records"')
    body = '{"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi."}]}'

    done = run("--config", config, *python(f"post({body!r})"))

    assert "none changed" in done.stderr and f"`fairlead audit open --config {config}`" in done.stderr
    assert "HTTP Error 404" in done.stderr and "does not translate between APIs" in done.stderr


def test_a_cache_miss_with_no_known_cause_gets_no_advice_about_replicas(run, provider):
    wire = WIRES["anthropic"]
    resumed = wire.request(wire.user(prose(9000, 1)), wire.assistant("Read."), wire.user("Go on."))

    done = run(*python(f"post({json.dumps(resumed)!r})"))

    assert "1 cache miss (unknown)" in done.stderr and "replica" not in done.stderr


def test_an_upstream_that_is_down_is_named(run):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        done = run("--upstream", url, *python(f"post({BROKEN!r})"))

    assert done.status == 1 and f"no answer from {url}: connection refused" in done.stderr


def test_an_agents_settings_file_is_overridden_but_not_edited(user, provider, run):
    user.install("claude")
    file = user.write(".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": provider.url}})
    before = file.read_bytes()

    done = run("--no-recall", "claude", "-p", VERSION="9.0.0")

    seen = json.loads(done.stdout)
    flag, ours, own = seen["arguments"]
    assert (flag, own) == ("--settings", "-p") and seen["env"]["ANTHROPIC_BASE_URL"] in seen["files"][ours]
    assert file.read_bytes() == before and not os.path.exists(ours)
    assert "no request for a model came through" in done.stderr
    assert "went round Fairlead" in done.stderr and "fairlead doctor" in done.stderr
    assert "Claude Code 9.0.0 is newer" in done.stderr


def test_a_command_that_cannot_run_gets_a_shells_status(user, run):
    unknown = run("cluade")
    plain = run("--", user.write("notes.txt", "text"))

    assert unknown.status == 127 and "Did you mean 'claude'?" in unknown.stderr
    assert plain.status == 126 and "Permission denied" in plain.stderr


def test_a_proxy_that_cannot_start_says_why_and_runs_nothing(run):
    done = run(*python("print('ran')"), FAIRLEAD_CA_BUNDLE="nowhere.pem")

    assert (done.status, done.stdout) == (2, "") and "nowhere.pem" in done.stderr


def test_signals_reach_the_child_and_one_that_kills_it_kills_us(user):
    code = f"""
import signal, time
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"%d\\n" % post({BROKEN!r})))
os.write(1, b"ready\\n")
time.sleep(60)
"""
    with start(user, code) as run:
        assert run.stdout.readline() == "ready\n"
        run.send_signal(signal.SIGINT)
        assert run.stdout.readline() == "200\n"
        run.terminate()
        assert run.wait(30) == -signal.SIGTERM


def test_ctrl_c_after_the_child_has_ended_does_not_cost_its_status(user):
    code = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); print(flush=True); sys.exit(3)"
    with start(user, code) as run:
        run.stdout.readline()
        while run.poll() is None:
            run.send_signal(signal.SIGINT)
            time.sleep(0.005)

    assert run.returncode == 3


def test_the_proxy_does_not_outlive_a_killed_run(user):
    with start(user, "print(os.environ['ANTHROPIC_BASE_URL'], flush=True); sys.stdin.read()") as run:
        port = int(run.stdout.readline().split(":")[2].split("/")[0])
        with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
            run.kill()
            with contextlib.suppress(ConnectionResetError):
                assert connection.recv(1) == b""


class Terminal:
    """An interactive shell."""

    def __init__(self, user):
        self.fd, inner = pty.openpty()
        own = (
            f"import os; os.login_tty({inner}); os.execv({shutil.which('bash')!r}, ['bash', '--norc', '-i'])"
        )
        self.shell = subprocess.Popen([sys.executable, "-c", own], env=user.env, pass_fds=[inner])
        os.close(inner)
        self.screen = ""

    def type(self, keys, until):
        os.write(self.fd, keys.encode())
        deadline, seen = time.monotonic() + 60, len(self.screen)
        while until not in self.screen[seen:]:
            assert select.select([self.fd], [], [], max(0, deadline - time.monotonic()))[0], self.screen
            self.screen += os.read(self.fd, 4096).decode()

    def close(self):
        os.close(self.fd)
        self.shell.wait(30)


def test_the_terminal_and_its_keys_are_the_childs(user):
    script = user.write(
        "child.py",
        f"""{POST}
import signal
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted %d\\n" % post({BROKEN!r})))
signal.signal(signal.SIGCONT, lambda *_: os.write(1, b"resumed\\n"))
print("terminal:", os.isatty(0) and os.isatty(1))
while sys.stdin.readline().strip() == "suspend":
    os.kill(os.getpid(), signal.SIGSTOP)  # As a program in raw mode does on Ctrl-Z.
""",
    )
    terminal = Terminal(user)
    try:
        terminal.type(f"{FAIRLEAD} run -- {sys.executable} {script}\n", until="terminal: True")
        terminal.type("\x03", until="interrupted 200")
        for keys in ("\x1a", "suspend\n"):
            terminal.type(keys, until="Stopped")
            terminal.type("fg\n", until="resumed")
        terminal.type("end\n", until="1 request, 1 changed.")
    finally:
        terminal.close()
    assert terminal.screen.count("interrupted") == 1


def test_a_command_that_asks_no_model_is_not_said_to_have_gone_round(user, run):
    user.install("claude")

    done = run("claude", "--version")

    assert (done.status, done.stdout, done.stderr) == (0, "1.0.0\n", "")
