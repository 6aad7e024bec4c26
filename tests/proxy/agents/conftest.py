import json
import sys

import pytest

from fairlead.proxy.cli import main
from tests.agents.home import Home

# Stands in for any agent: it says how it was started, and answers OpenCode's two questions from files.
_ECHO = f"""#!{sys.executable}
import json, os, pathlib, sys
if sys.argv[1:] == ["--version"]:
    print(os.environ.get("VERSION", "1.0.0"))
elif sys.argv[1:2] in (["debug"], ["models"]):
    print((pathlib.Path.home() / sys.argv[1]).read_text())
else:
    files = {{word: open(word).read() for word in sys.argv[1:] if word.endswith(".json")}}
    print(json.dumps({{"arguments": sys.argv[1:], "env": dict(os.environ), "files": files}}))
"""


class User(Home):
    def install(self, name):
        self.write(f"bin/{name}", _ECHO).chmod(0o755)

    def connect_opencode(self, apis, config=None):
        """`apis` has the npm package and the URL of each provider."""
        self.install("opencode")
        self.write("debug", {"provider": config or {}})
        models = [{"providerID": name, "api": {"npm": npm, "url": url}} for name, (npm, url) in apis.items()]
        self.write("models", "".join(f"a/b\n{json.dumps(model, indent=2)}\n" for model in models))

    def survey(self, kind, *arguments, **variables):
        return kind(str(self.home / "bin/opencode"), arguments, self.env | variables, self.project).surveyed()


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setattr("fairlead.proxy.agents.claude.MANAGED_FOLDER", tmp_path / "etc")
    monkeypatch.setattr("fairlead.proxy.agents.codex.SYSTEM_FOLDER", tmp_path / "etc")
    return User(tmp_path, [tmp_path / "home/bin"])


@pytest.fixture
def fairlead(user, monkeypatch, capsys):
    """The command in this process, as the user."""
    monkeypatch.setattr("os.environ", user.env)
    monkeypatch.chdir(user.project)

    def fairlead(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return fairlead
