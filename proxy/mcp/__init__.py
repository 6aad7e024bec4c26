"""`fairlead mcp`: tools with which a model gets back what was stripped, and looks at image files."""

import json
from pathlib import Path

from fairlead.sanitizers.jsonio import Json

# The name under which the audit store logs these tools' reads.
READER = "mcp"
# Where a proxy answers `fairlead mcp --gateway`.
RECALL_PATH = "/_fairlead/recall"


class Ticket:
    """A private file that tells the recall tool of one run where the store is and what it may read.

    A login's token changes and some agents give their tools no environment, so a key cannot name the caller.
    The first line holds the store. The run's proxy adds a line for each conversation that it serves.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        self._written: set[str] = set()

    def issue(self, data_dir: Path, database_url: str | None) -> None:
        self.file.touch(0o600)
        self._add(str(data_dir.absolute()), database_url)

    def admit(self, caller: str, conversation: str | None) -> None:
        if conversation:
            self._add(caller, conversation)

    def rows(self) -> list[Json]:
        """A line that is still being written is left out."""
        return list(map(json.loads, self.file.read_text().split("\n")[:-1]))

    def _add(self, *values: str | None) -> None:
        line = json.dumps(values) + "\n"
        if line not in self._written:
            self._written.add(line)
            with self.file.open("a", newline="") as file:
                file.write(line)
