"""Reads what a refusal says about the tools of the request."""

import re
from collections.abc import Mapping

from fairlead.proxy.recovery.wordings import find
from fairlead.sanitizers.jsonio import Json, Object, objects_in
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.rules.declarations import Tool, tools_in
from fairlead.sanitizers.rules.schema_repair import UNIONS, each_level
from fairlead.sanitizers.rules.schemas import STRUCTURE
from fairlead.sanitizers.rules.tools import tools_in_use

_INDEX = r"\btools\W{1,3}(\d{1,5})(?:\W{1,3}function_?declarations\W(\d{1,5}))?"
_TOO_MANY = r"too (many|long)|maximum|\bmax\b|limit|at most|exceed|up to|超[过出]|最多"
# These keywords are everyday words, so an error means them only in quotes.
_EVERYDAY = ("not", "if", "then", "else", "contains")
_NAME_LIMITS = range(16, 257)


class ToolSuspects:
    """Tools are named as they were sent."""

    def __init__(
        self, declared: Json, fields: Mapping[str, Json], messages: list[Message], error: str, own_words: str
    ) -> None:
        """`own_words` is the error less what it quotes. Both are empty if it may be about the history."""
        tools = tools_in(declared)
        pointed = _pointed_at(declared, tools, error)
        self.names, self.pointed = [tool.name for tool in tools], [tool.name for tool in pointed]
        in_use = tools_in_use(messages, fields) if tools else set()
        # The history has not called these, and no choice names them.
        self.spare = [name for name in self.names if name not in in_use]
        self.speaks_of_names = bool(find(r"(?<!unknown )\b(names?|keys?)\b|名", own_words))
        self.keywords = _named_keywords(pointed or tools, error) if error and not self.speaks_of_names else []

        # The limits that it states on the length of a name and on the number of tools, or 0.
        self.name_chars = self.max_tools = 0
        numbers = [int(number) for number in re.findall(r"\b\d{1,4}\b", re.sub(_INDEX, "", own_words))]
        if self.speaks_of_names:
            self.name_chars = min((number for number in numbers if number in _NAME_LIMITS), default=0)
        says_too_many = find(_TOO_MANY, own_words) and find("tools|functions|工具", own_words)
        if not pointed and (len(tools) in numbers or says_too_many):
            self.max_tools = max((number for number in numbers if number < len(tools)), default=0)
        # The refusal can be checked against the tools.
        self.are_blamed = bool(pointed or self.keywords or self.max_tools)


def _pointed_at(declared: Json, tools: list[Tool], error: str) -> list[Tool]:
    entries = objects_in(declared.get("tools") if isinstance(declared, dict) else declared)
    pointed: list[Tool] = []
    for outer, inner in re.findall(_INDEX, error, re.IGNORECASE):
        listed = tools_in(entries[int(outer) : int(outer) + 1])
        if inner:
            pointed += listed[int(inner) : int(inner) + 1]
        elif len(listed) == 1:
            pointed += listed
    # A plain word is a name only in quotes.
    said = {*re.findall(r"""['"`]([^'"`\s\\]+)""", error), *re.findall(r"\w+[_-][\w-]+", error)}
    return pointed or [tool for tool in tools if tool.name in said - {"function", "custom"}]


def _named_keywords(tools: list[Tool], error: str) -> list[str]:
    used: set[str] = set()

    def collect(level: Object) -> Object:
        used.update(level)
        return level

    for tool in tools:
        each_level(tool.schema, collect)
    words = (
        set(re.findall(r"[\w$]+", error)).difference(_EVERYDAY).union(re.findall(r"""['"`](\w+)""", error))
    )
    named = (used & words) - STRUCTURE
    # A union is often only the way to the keyword that is meant.
    return sorted(named.difference(UNIONS) or named)
