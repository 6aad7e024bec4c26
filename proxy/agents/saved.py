"""What an agent's package offers for its saved sessions."""

import shlex
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fairlead.proxy.agents.files import Row, opening_rows, write
from fairlead.proxy.agents.program import Program
from fairlead.proxy.agents.turns import first_prompt, joined
from fairlead.proxy.config.errors import UserError
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.bounds import UnreadableRequest
from fairlead.sanitizers.jsonio import Object
from fairlead.sanitizers.model.changes import Change
from fairlead.sanitizers.model.message import Message


@dataclass(frozen=True, slots=True)
class SavedMessage:
    """A message as the provider would get it, and where the file has it."""

    message: Object
    place: str
    # Whether a path into the message leads on from its place.
    verbatim: bool = True


@dataclass(slots=True)
class Replacement:
    """What a repair has made of a message: its own version, unless it was dropped, and any put beside it."""

    before: list[Object]
    own: Object | None
    after: list[Object]

    @property
    def messages(self) -> list[Object]:
        return [*self.before, *([self.own] if self.own else []), *self.after]


class Session(ABC):
    """A saved session that has been read."""

    dialect: Dialect
    model: str
    # What a resume would send.
    entries: list[SavedMessage]
    # What reading had to mend in the file itself.
    own_changes: tuple[Change, ...] = ()
    # False for a log that the agent keeps of a side task, and that no provider gets again.
    is_resumable = True

    def request(self) -> Object:
        return request_of(self.dialect, [entry.message for entry in self.entries], self.model)

    @abstractmethod
    def turns(self) -> Iterator[Message]:
        """Yields what a conversion carries, and what it leaves out."""

    @abstractmethod
    def rewritten(self, replacements: list[Replacement], id: str) -> bytes:
        """Returns the file of a session with this id, in which each entry has been replaced."""


def request_of(dialect: Dialect, messages: list[Object], model: str) -> Object:
    unstored = {"store": False} if dialect.has_items else {}
    return {"model": model, dialect.history_key: messages, **unstored}


@dataclass(frozen=True, slots=True)
class Listed:
    """A session as a list shows it. One in a database has no file, and brings its first prompt."""

    id: str
    updated: float
    size: int
    file: Path | None = None
    prompt: str = ""

    @classmethod
    def of_file(cls, id: str, file: Path) -> "Listed":
        stat = file.stat()
        return cls(id, stat.st_mtime, stat.st_size, file)


class SavedSessions(ABC):
    """An agent's saved sessions, as seen from its working folder."""

    holds_documents = True
    # The window of a model that neither the agent nor the table of models knows.
    usual_window = 128_000

    def __init__(self, agent: Program) -> None:
        self.agent = agent
        self.folder = str(agent.cwd)
        self.now = datetime.now(UTC)
        self.timestamp = self.now.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    @abstractmethod
    def open(self, rows: list[Row]) -> Session | None:
        """Returns None if the rows are not this agent's."""

    @abstractmethod
    def sessions(self) -> Iterable[Listed]:
        """Lists the sessions that were held in this folder."""

    @abstractmethod
    def find(self, id: str) -> Path | str | None:
        """Returns the file, or else the text, of the session with this whole id, in whichever folder."""

    def usual_model(self, earlier: str) -> str:
        """Names the model to go on with when the user names none. `earlier` is the session's own."""
        return self.agent.name

    def window(self, model: str) -> int:
        """Returns how many tokens the agent lets a conversation with this model grow to."""
        from genai_prices.data_snapshot import get_snapshot

        try:
            _, known = get_snapshot().find_provider_model(model.rpartition("/")[2], None, None, None)
        except LookupError:
            return self.usual_window
        return known.context_window or self.usual_window

    @abstractmethod
    def dialect(self, model: str) -> Dialect: ...

    def new_id(self, output: str = "") -> str:
        """An agent may find a session by its file's name, so an id at the end of that is used."""
        try:
            return str(uuid.UUID(Path(output).stem[-36:]))
        except ValueError:
            return str(uuid.uuid4())

    @abstractmethod
    def write(self, messages: list[Object], id: str, model: str) -> bytes:
        """Returns the file of a new session in this folder."""

    def pruning(self, messages: list[Object]) -> str:
        """Says what the agent itself will cut from these messages as soon as it resumes them."""
        return ""

    @abstractmethod
    def file(self, id: str) -> Path:
        """Returns where the agent would keep a new session."""

    def install(self, body: bytes, id: str) -> Path | None:
        """Puts a new session where the agent looks for it, and returns its file if it has one."""
        write(self.file(id), body)
        return self.file(id)

    @abstractmethod
    def resume(self, id: str, file: str | None) -> str:
        """Returns the shell command that resumes the session in `file`, or the installed one."""

    def first_prompt(self, session: Listed) -> str | None:
        """Reads on only until the first prompt. Returns None if there is no conversation to resume."""
        if not session.file:
            return session.prompt
        turns: list[Message] = []
        prompt, count, read = "", 4, 0
        while not prompt and len(rows := opening_rows(session.file, count)) > read:
            try:
                opened = self.open(rows)
                turns = joined(opened.turns()) if opened else []
                prompt = first_prompt(turns)
            except (UserError, UnreadableRequest) as error:
                # It is listed all the same, or `--last` would silently take an older one.
                prompt = f"({error})"
            count, read = count * 2, len(rows)
        return prompt if turns or prompt else None


def command(*words: str | Path) -> str:
    return shlex.join(map(str, words))
