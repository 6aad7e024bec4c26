"""`fairlead service`, with scripts in place of systemctl and launchctl."""

import os
import plistlib
import shlex
import shutil
import socket
import subprocess
import sys

import pytest

from tests.serving import wait_for

ANALYZE = shutil.which("systemd-analyze")
AWKWARD = 'my "data" 100% $HOME\\x'
# It notes each call. The service runs while there is a file named `running`.
MANAGER = """#!/bin/sh
echo "$*" >> "$HOME/calls"
case "$*" in
  *"$BROKEN"*) echo "No medium found" >&2; exit 1 ;;
  *restart*|bootstrap*) echo yes > "$HOME/running" ;;
  *disable*|bootout*) : > "$HOME/running" ;;
  *is-active*|print*/fairlead) [ -s "$HOME/running" ] && echo "state = running" ;;
esac
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture(autouse=True)
def managers(user, monkeypatch):
    monkeypatch.setattr("fairlead.proxy.cli.service.START_SECONDS", 0)
    monkeypatch.setattr("sys.platform", "linux")
    for name in ("systemctl", "launchctl"):
        user.write(f"bin/{name}", MANAGER).chmod(0o755)
    user.env["BROKEN"] = "nothing"


@pytest.mark.parametrize(
    ("platform", "file", "started"),
    [
        ("linux", ".config/systemd/user/fairlead.service", "--user enable fairlead.service"),
        ("darwin", "Library/LaunchAgents/fairlead.plist", "bootstrap gui/"),
    ],
)
def test_it_is_installed_and_removed_and_touches_no_agents_file(
    fairlead, user, monkeypatch, port, platform, file, started
):
    monkeypatch.setattr("sys.platform", platform)
    user.install("claude")
    before = set(user.home.rglob("*"))
    assert fairlead("service", "status")[0] == 1

    status, output, warning = fairlead("service", "install", "--port", port)

    assert status == 0 and f"export ANTHROPIC_BASE_URL=http://127.0.0.1:{port}\n" in output
    assert "fairlead env claude" in output and "does not answer yet" in warning
    assert started in (user.home / "calls").read_text()
    made = {path for path in set(user.home.rglob("*")) - before if path.is_file()}
    assert made == {user.home / name for name in (file, "calls", "running")}
    assert fairlead("service", "status")[0] == 0
    user.write("running", "")
    assert "not running" in fairlead("service", "status")[1]

    assert [fairlead("service", "uninstall")[0] for _ in range(2)] == [0, 0]
    assert not (user.home / file).exists()


def test_the_plists_command_serves_with_the_shells_settings_but_no_secret(fairlead, user, monkeypatch, port):
    user.env |= {
        "FAIRLEAD_DATA_DIR": AWKWARD,
        "FAIRLEAD_ADMIN_TOKEN": "hunter2" * 5,
        "FAIRLEAD_SECRETS_KEY": "hunter2" * 5,
        "OPENAI_API_KEY": "hunter2",
    }
    user.env |= {"HTTPS_PROXY": "http://me:hunter2@127.0.0.1:1"}
    user.write(user.project / "own.toml", f"port = {port}")
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "darwin")
        _, text, warning = fairlead("service", "install", "--config", "own.toml", "--print")
    job = plistlib.loads(text.encode())
    assert job["RunAtLoad"] and "hunter2" not in text + warning and "FAIRLEAD_ADMIN_TOKEN" in warning
    assert "FAIRLEAD_SECRETS_KEY" in warning

    log = user.home / "log"
    with log.open("w") as file:
        env = job["EnvironmentVariables"] | {"HOME": str(user.home)}
        served = subprocess.Popen(job["ProgramArguments"], env=env, cwd=user.home, stdout=file, stderr=file)
    try:
        wait_for(lambda: f"127.0.0.1:{port}" in log.read_text() and (user.project / AWKWARD).is_dir(), "it")
        assert "already running" in fairlead("service", "install", "--port", port)[2]
    finally:
        served.kill()
        served.wait()


@pytest.mark.skipif(not ANALYZE, reason="needs systemd-analyze")
def test_systemd_takes_the_unit_with_any_path(fairlead, user):
    user.env["FAIRLEAD_CA_BUNDLE"] = "a b\n%n.pem"
    text = fairlead("service", "install", "--data-dir", AWKWARD, "--print")[1]

    unit = user.write("fairlead.service", text)
    done = subprocess.run([ANALYZE, "verify", unit], capture_output=True, text=True, env={"PATH": os.defpath})

    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    words = shlex.split(text.partition("ExecStart=")[2].partition("\n")[0])
    assert words[0] == sys.executable
    assert words[-1] == f"--data-dir={user.project / AWKWARD}".replace("%", "%%").replace("$", "$$")


@pytest.mark.parametrize("action", ["install", "status", "uninstall"])
def test_without_a_service_manager_it_says_so(fairlead, user, action):
    user.env["BROKEN"] = "show-environment"
    unreachable = fairlead("service", action)
    (user.home / "bin/systemctl").unlink()
    absent = fairlead("service", action)

    for status, _, error in (unreachable, absent):
        assert status == 2 and "no service manager here" in error and "fairlead serve" in error
    assert not (user.home / ".config").exists()


def test_what_could_not_run_is_refused_with_its_cause(fairlead, user, provider, port):
    config = user.write("f.toml", '[routes.a]\nupstream = "http://127.0.0.1:1"\napi_key_env = "HOME"')
    header = user.write("h.toml", '[routes.a]\nupstream = "http://127.0.0.1:1"\nadd_headers.x-a.env = "HOME"')
    for words, cause in [
        (("--config", header), "add_headers.x-a.env: a service has no such variable"),
        (("--port", "0"), "cannot be 0"),
        (("--port", provider.url.rpartition(":")[2]), "already in use"),
        (("--config", config), "Use api_key_file"),
    ]:
        status, _, error = fairlead("service", "install", *words)
        assert status == 2 and cause in error and not (user.home / ".config").exists()
    user.env["BROKEN"] = "enable"
    assert "enable fairlead.service` failed: No medium" in fairlead("service", "install", "--port", port)[2]
