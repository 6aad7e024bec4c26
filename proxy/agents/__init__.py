"""The agents that Fairlead knows: one package or module for each, and one entry in `AGENTS`.

An `Agent` reads the agent's settings, points it at the proxy, and names its habits. Its `SavedSessions`
finds, reads and writes its saved sessions.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from fairlead.proxy.agents.agent import Agent, Habits
from fairlead.proxy.agents.claude import ClaudeCode
from fairlead.proxy.agents.codex import Codex
from fairlead.proxy.agents.gemini import GeminiCli
from fairlead.proxy.agents.opencode import OpenCode
from fairlead.proxy.agents.pi import Pi
from fairlead.proxy.agents.sdk import SdkProgram

AGENTS: dict[str, type[Agent]] = {kind.name: kind for kind in (ClaudeCode, Codex, OpenCode, GeminiCli, Pi)}


def kind_of(command: str) -> type[Agent]:
    path = Path(command)
    name = path.stem if path.suffix.lower() in (".exe", ".cmd") else path.name
    return AGENTS.get(name, SdkProgram)


def installed(name: str) -> Agent:
    """Returns the agent as it would start here, with no arguments."""
    return kind_of(name)(shutil.which(name) or "", [], os.environ, Path.cwd())


def overflow_habits(headers: Mapping[str, str]) -> Habits | None:
    """Returns the habits of a sender that summarises after an overflow. `headers` must ignore case."""
    known = (kind.habits for kind in AGENTS.values() if kind.habits)
    return next((habits for habits in known if habits.is_sender(headers)), None)
