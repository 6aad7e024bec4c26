from dataclasses import dataclass

from tests.standin.quirks import Quirks
from tests.standin.seen import Seen


@dataclass
class BaseCheck:
    """One pass over one request, which fills in `seen`."""

    body: dict
    quirks: Quirks
    seen: Seen
    model: str
    counting: bool
    betas: str

    def __post_init__(self):
        """A subclass sets up its own state here."""

    def unknown_keys(self, value, known):
        return [key for key in value if key not in known and key not in self.quirks.novel]

    def is_novel(self, name, role, value):
        """Takes in, unchecked, a thing of a kind that the provider has just added."""
        if isinstance(name, str) and name in self.quirks.novel:
            self.seen.add(role, "other", value)
            return True
        return False


def without(value, *keys):
    return {key: inner for key, inner in value.items() if key not in keys}


def repeated(values):
    return [value for index, value in enumerate(values) if value in values[:index]]
