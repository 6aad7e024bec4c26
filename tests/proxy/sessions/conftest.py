import itertools
import json
from pathlib import Path

import pytest

from fairlead.proxy.cli import main
from tests.proxy.sessions.samples import lines
from tests.standin import check

HOMES = (
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "XDG_DATA_HOME",
    "XDG_CONFIG_HOME",
    "ANTHROPIC_MODEL",
    "CLAUDE_CODE_PROJECT_DIR_NAME",
    "OPENCODE_DB",
    "OPENCODE_CONFIG",
    "OPENCODE_CONFIG_DIR",
    "OPENCODE_CONFIG_CONTENT",
    "GEMINI_MODEL",
)


class User:
    """Someone at the command line, in an empty project with an empty home."""

    def __init__(self, capsys):
        self._capsys, self._numbers = capsys, itertools.count()

    def run(self, *words):
        return main(list(map(str, words))), *self._capsys.readouterr()

    def report(self, *words):
        status, out, err = self.run(*words, "--json")
        assert status == 0, err
        return json.loads(out)

    def save(self, content):
        file = Path(f"saved{next(self._numbers)}")
        content = lines(content) if isinstance(content, list) else content
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def install(self, name, script):
        """A program on the PATH that runs this shell script."""
        program = Path.home() / name
        program.write_text(f"#!/bin/sh\n{script}")
        program.chmod(0o755)

    def convert(self, file, target, *flags):
        return self.report("convert", file, "--to", target, "--output", self.save(""), *flags)

    def repair(self, file, *flags):
        return self.report("check", file, "--output", self.save(""), *flags)

    def seen(self, file):
        """What the strict provider sees of a session once it is Claude Code's."""
        rows = (
            Path(self.convert(file, "claude", "--budget-tokens", 10**7)["output"])
            .read_text()
            .split("\n")[:-1]
        )
        messages = [{key: json.loads(row)["message"][key] for key in ("role", "content")} for row in rows]
        messages.append({"role": "user", "content": "Go on."})
        return check("anthropic", {"model": "claude-opus-5-5", "max_tokens": 9, "messages": messages})


@pytest.fixture
def user(tmp_path, monkeypatch, capsys):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    for variable in HOMES:
        monkeypatch.delenv(variable, raising=False)
    return User(capsys)
