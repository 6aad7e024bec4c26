"""A throwaway user: a home, a project, a clean environment, and the `fairlead` command."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

FAIRLEAD = str(Path(sys.executable).with_name("fairlead"))
_AUTHORITY = str(Path(__file__).parents[1] / "authority.pem")
# Every HTTP client would parse all the system's certificates, and pydantic search every package for plugins.
QUICK_START = {"SSL_CERT_FILE": _AUTHORITY, "PYDANTIC_DISABLE_PLUGINS": "__all__"}


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    # What the proxy logged of each request for a model.
    records: list

    @property
    def changes(self):
        return [change for record in self.records for change in record["changes"]]

    def __repr__(self):
        return f"<exit {self.status}\n{self.stdout[-1500:]}\n{self.stderr[-1500:]}>"


class Home:
    def __init__(self, root, path=()):
        self.home, self.project = root / "home", root / "project"
        self.home.mkdir(exist_ok=True)
        self.project.mkdir(exist_ok=True)
        self.logs = self.home / "data/fairlead/runs"
        self.env = QUICK_START | {
            "HOME": str(self.home),
            "XDG_DATA_HOME": str(self.home / "data"),
            "PATH": os.pathsep.join(map(str, path)),
        }

    def write(self, file, content):
        """A relative path starts at the home folder."""
        (file := self.home / file).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        return file

    def execute(self, *command, input="", **variables):
        before = set(self.logs.glob("*.log"))
        done = subprocess.run(
            list(map(str, command)),
            input=input,
            capture_output=True,
            text=True,
            env=self.env | variables,
            cwd=self.project,
            timeout=240,
        )
        lines = [
            line for log in set(self.logs.glob("*.log")) - before for line in log.read_text().splitlines()
        ]
        events = [json.loads(line) for line in lines]
        records = [event for event in events if event.get("method") == "POST" and event.get("dialect")]
        return Outcome(done.returncode, done.stdout, done.stderr, records)

    def fairlead(self, *words, **variables):
        return self.execute(FAIRLEAD, *words, **variables)
