"""The outcome of one check."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    # A note is worth knowing, but breaks nothing.
    level: Literal["ok", "note", "FAIL"]
    subject: str
    text: str
    fix: str = ""

    def __str__(self) -> str:
        lines = [*self.text.splitlines(), *([f"Fix: {self.fix}"] if self.fix else [])]
        return f"{self.level:<5} {self.subject:<9} " + f"\n{'':16}".join(map(str.strip, lines))
