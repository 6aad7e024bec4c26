"""What every agent has: settings that hold a base URL, a way to override them for one run, and habits."""

import json
import re
import shlex
import sys
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from fairlead.proxy.agents.program import Program
from fairlead.proxy.agents.saved import SavedSessions
from fairlead.proxy.config.errors import UserError
from fairlead.sanitizers.jsonio import Object

# The recall tool's server, under a name that the user's own `fairlead mcp` does not have.
RECALL_SERVER = "fairlead-run"
# The overflows that every agent with a summary of its own recognises.
COMMON_OVERFLOWS = (
    r"prompt is too long|input is too long for requested model|context_length_exceeded"
    r"|maximum context length is \d+ tokens|maximum prompt length is \d|reduce the length of the messages"
    r"|exceeds the available context size|too large for model with \d+ maximum context length"
    r"|input token count.{0,20} exceeds the maximum"
)


@dataclass
class Outlet:
    """One setting of an agent that holds a base URL."""

    setting: str
    # Where it leads without Fairlead. "" if that can't be told.
    url: str
    # Where the user set it. "" for the agent's default.
    source: str = ""
    # Each request's path and headers tell its host better than `url` does.
    by_request: bool = False
    # Why `url` may be wrong. A key must not go to the wrong host, so only --upstream overrides a doubt.
    doubt: str = ""

    @property
    def shown_url(self) -> str:
        """It has no password, query or control characters, since people paste our output into reports."""
        return "".join(filter(str.isprintable, re.sub(r"(?<=//)[^/]*@|\?.*", "", self.url)))


@dataclass(frozen=True, slots=True)
class Redirect:
    # The new value of each outlet's setting.
    urls: dict[str, str]
    # A private folder that lasts as long as the run.
    scratch: Path
    # Set if the proxy sends everything there, and not where it went before.
    upstream: str | None = None


@dataclass
class Launch:
    """The arguments that the agent is started with, and the variables that are added to the user's."""

    arguments: list[str]
    variables: dict[str, str]


@dataclass(frozen=True, slots=True)
class RecallServer:
    """The MCP server of one run, which reads `ticket`, a file in the run's private folder."""

    ticket: Path
    # What an agent puts here is undone when the run ends.
    cleanup: ExitStack

    def entry(self, ticket: str = "") -> Object:
        """Describes the server as most agents' settings do."""
        # -P: the user's project may have modules named as ours are.
        arguments = ["-P", "-m", "fairlead.proxy.cli", "mcp", "--run", ticket or str(self.ticket)]
        return {"command": sys.executable, "args": arguments}


class NoRecall(Exception):
    """The recall tool would do harm in this run, or could not work. The message says why."""


@dataclass(frozen=True, slots=True)
class Habits:
    """How an agent that answers an overflow with a summary of its own is known, and what it recognises.

    The wordings come from running the agent against each. Any other ends its turn.
    """

    header: str
    user_agent: str
    # The pattern of an overflow, by status. 200 is an error inside a stream, and None any other.
    overflows: Mapping[int | None, str]
    # It takes a refusal with this pattern for something else.
    misread: str = ""
    # It gives up if its request for a summary, which offers no tools, overflows too.
    needs_tools: bool = False

    def is_sender(self, headers: Mapping[str, str]) -> bool:
        return self.header in headers or headers.get("user-agent", "").startswith(self.user_agent)

    def summarises_after(self, status: int, text: str) -> bool:
        def says(pattern: str | None) -> bool:
            return bool(pattern and re.search(pattern, text, re.IGNORECASE | re.MULTILINE))

        known = self.overflows.get(status, self.overflows.get(None))
        return status == 413 or (says(known) and not says(self.misread))


class Agent(Program, ABC):
    """An agent as it would start with these arguments and variables, in this folder. Its files stay."""

    store: ClassVar[type[SavedSessions] | None] = None
    habits: ClassVar[Habits | None] = None
    # Whether its outlets are providers that it uses side by side, and not ways to reach one.
    has_many_providers: ClassVar[bool] = False
    # The first arguments, and the flags, with which it asks no model.
    commands: ClassVar[tuple[str, ...]] = ()
    flags: ClassVar[tuple[str, ...]] = ("-h", "--help", "-v", "--version")
    # What to try when none of its requests came through.
    detour_advice: ClassVar[str] = "`fairlead doctor` shows where it points."

    def surveyed(self) -> Self:
        """Reads the agent's settings. That adds the variables that its own files set to `env`."""
        # What goes past Fairlead, and why.
        self.notes: list[str] = []
        # The file that set each of those variables.
        self.sources: dict[str, str] = {}
        self.outlets = self.survey()
        return self

    @property
    def asks_a_model(self) -> bool:
        return not (self.starts_with(*self.commands) or self.has_flag(*self.flags))

    @abstractmethod
    def survey(self) -> list[Outlet]:
        """Reads the agent's settings as the agent does."""

    @abstractmethod
    def lasting(self, origin: str) -> str:
        """Returns the settings that point the agent at a proxy for good, with comments on where they go."""

    def launch(self, to: Redirect) -> Launch:
        launch = Launch(list(self.arguments), self.no_proxy())
        self.point(launch, to)
        return launch

    def point(self, launch: Launch, to: Redirect) -> None:
        """Adds to the launch what gives each outlet its new URL."""
        launch.variables |= to.urls

    def add_recall(self, launch: Launch, server: RecallServer) -> None:
        """Adds the recall tool to the launch and allows it, if the agent takes tools. Raises NoRecall."""

    def session_bound_to_its_tools(self) -> str | None:
        """Names the session that is resumed, if another list of tools would void its reasoning."""
        return None

    def saved_sessions(self) -> dict[str, float]:
        """Returns when each session of this folder was last written, by its id."""
        try:
            sessions = self.store(self).sessions() if self.store else []
            return {session.id: session.updated for session in sessions}
        except (UserError, OSError):
            return {}

    def newest_session(self) -> str | None:
        sessions = self.saved_sessions()
        return max(sessions, key=sessions.__getitem__, default=None)

    def lasting_providers(self, origin: str, anthropic: str) -> dict[str, str]:
        """Returns base URLs for the connected providers that the proxy knows without a route."""
        paths = {"anthropic": anthropic, "openai": "/v1", "google": "/v1beta"}
        connected = [outlet.setting for outlet in self.outlets if outlet.setting in paths]
        return {name: origin + paths[name] for name in connected or ["anthropic"]}

    def variable(self, name: str, default: str = "") -> Outlet:
        if url := self.env.get(name):
            return Outlet(name, url, self.sources.get(name, f"${name}"))
        return Outlet(name, default)


def exports(variables: Mapping[str, str]) -> str:
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())


def comment(text: str) -> str:
    return textwrap.indent(text, "# ")


def json_to_merge(file: Path, settings: Object) -> str:
    where = f"// Merge into {file}. Any other provider needs a route in Fairlead's config."
    return f"{where}\n{json.dumps(settings, indent=2)}"
