"""A private file that tells the recall tool of one `fairlead run` where the store is and what it may read.

A login's token changes and some agents give their tools no environment, so a key cannot name the caller.
The first line holds the store. The run's proxy adds a line for each conversation that it serves.
"""

import json
from pathlib import Path


class Ticket:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._admitted: set[tuple[str, str]] = set()

    def issue(self, data_dir: Path, database_url: str | None) -> None:
        self.file.touch(0o600)
        self._add(str(data_dir.absolute()), database_url)

    def admit(self, caller: str, conversation: str) -> None:
        if (caller, conversation) not in self._admitted:
            self._admitted.add((caller, conversation))
            self._add(caller, conversation)

    def store(self) -> tuple[Path, str | None]:
        data_dir, database_url = json.loads(self._lines()[0])
        return Path(data_dir), database_url

    def conversations(self) -> list[tuple[str, str]]:
        """Returns each conversation with its caller."""
        return [tuple(json.loads(line)) for line in self._lines()[1:]]

    def _add(self, *values: str | None) -> None:
        with self.file.open("a", newline="") as file:
            file.write(json.dumps(values) + "\n")

    def _lines(self) -> list[str]:
        """A line that is still being written is left out."""
        return self.file.read_text().split("\n")[:-1]
