"""Tells what a call does from its tool's name and arguments, for the tools of the common coding agents."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fairlead.budget import shell
from fairlead.budget.agents import TOOL_KINDS
from fairlead.sanitizers.jsonio import Json, Object, text_at, to_text
from fairlead.sanitizers.model.arguments import arguments_of, strings_in
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import ToolCall

# An edit changes a part of a file, and a write all of it. A task is one item of a to-do list.
Does = Literal["read", "edit", "write", "todos", "plan", "task", "skill", "subagent", "ask", "other"]

_PATH_KEYS = (
    "file_path",
    "filePath",
    "path",
    "absolute_path",
    "notebook_path",
    "target_file",
    "file",
    "relative_path",
)
_RANGE_KEYS = ("offset", "limit", "start_line", "end_line", "view_range", "pages")
_WRITTEN_KEYS = (
    "new_string",
    "newString",
    "newText",
    "new_text",
    "new_str",
    "new_source",
    "content",
    "file_text",
)
_REPLACED_KEYS = ("old_string", "oldString", "oldText", "old_text", "old_str")
# These match a name whose words are set apart by spaces. Each group is named for a kind of tool.
_VERBS = re.compile(
    r"(?P<todos>.*\btodos?\b)|.*\b(?P<edit>edit|replace|apply diff|insert|append)\b"
    r"|.*\b(?P<write>write|save|create .*file)\b|(?P<read>read|view|open|.*\b(?:read|view|get) file)\b"
    r"|.*\b(?P<shell>shell|bash|terminal|(?:run|execute) command)\b"
)
_NAME_WORD, _LONGEST_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+"), 64
_LONGEST_PATH, _MOST_PATHS = 300, 100
# Codex also sends patches inside shell commands and scripts, where a line may end in an escape.
_PATCHED = re.compile(r"\*\*\* (?:(?:Update|Add|Delete) File|Move to): ((?:[^\n\\]|\\(?!n)){1,300})")
_PATCH_START, _PATCH_END = "*** Begin Patch", "*** End Patch"
_HUNK_START = re.compile(r"^(?=@@|\*\*\* )", re.M)
_MOST_STEPS = 100


class Edit(NamedTuple):
    # The text that is replaced: "" if that is not known, and None for the whole file.
    old: str | None
    new: str


class Use(Struct, frozen=True, gc=False, omit_defaults=True):
    """What one call does."""

    does: Does
    paths: tuple[str, ...] = ()
    # Which lines a read shows ("" for all), a skill's name, or a task's id.
    detail: str = ""
    # A plan as text, a task's subject, or the questions for the user.
    text: str = ""
    status: str = ""
    # How many characters an edit puts into its file.
    written: int = 0
    # The to-do list that a script sets, besides what it does to files.
    todos: str = ""
    # A command may fail after it has read or edited its files.
    by_shell: bool = False


def use_of(call: ToolCall) -> Use | None:
    """Returns None for a tool that we don't know."""
    # A prefix, as in `mcp__files__read_file`, does not count.
    name = call.name.rpartition("__")[2].rpartition(".")[2]
    if not (kind := _kind_of(name[:_LONGEST_NAME])):
        return None
    arguments = arguments_of(call)
    use = _READERS[kind](arguments if isinstance(arguments, dict) else {"command": arguments})
    if use and use.does in ("edit", "write"):
        return replace(use, written=sum([len(edit.new) for edit in _edits(arguments)]))
    return use


@lru_cache(1024)
def _kind_of(name: str) -> str | None:
    """A tool that is in no agent's row is known by a word in its name."""
    if kind := TOOL_KINDS.get(name.lower().replace("_", "").removesuffix("call")):
        return kind
    verb = _VERBS.match(" ".join(_NAME_WORD.findall(name)).lower())
    return verb.lastgroup if verb else None


def edits_by(call: int, path: str, message: Message) -> list[Edit]:
    """Returns what one of a message's calls does to this file."""
    return _edits(arguments_of(message.calls[call]), path)


def replaced_by(call: ToolCall) -> str:
    """Returns the text that a call takes out of a file. A patch's context does not count."""
    arguments = arguments_of(call)
    if patch := "".join(map(_patch_in, strings_in(arguments))):
        return "\n".join([line[1:] for line in patch.splitlines() if line.startswith("-")])
    return "\n".join([edit.old or "" for edit in _edits(arguments)])


def _edits(arguments: Json, path: str = "") -> list[Edit]:
    several = arguments.get("edits") if isinstance(arguments, dict) else None
    edits = [
        Edit(text_at(edit, *_REPLACED_KEYS), text_at(edit, *_WRITTEN_KEYS))
        for edit in (several if isinstance(several, list) else [arguments])
    ]
    if any(map(any, edits)):
        return edits
    if patch := text_at(arguments, "diff") or next(filter(None, map(_patch_in, strings_in(arguments))), ""):
        return _hunks(patch, path)
    commands = (text for text in strings_in(arguments) if "<<" in text)
    return [Edit("", shell.text_written(shell.read_command(text))) for text in commands]


def _hunks(patch: str, path: str) -> list[Edit]:
    edits, is_wanted = list[Edit](), True
    for hunk in _HUNK_START.split(patch):
        if named := _PATCHED.match(hunk):
            is_wanted = named[1].strip().endswith(path)
        if is_wanted:
            lines = [line for line in hunk.splitlines() if not line.startswith(("@@", "***"))]
            old = "\n".join([line[1:] for line in lines if not line.startswith("+")])
            new = "\n".join([line[1:] for line in lines if not line.startswith("-")])
            edits.append(Edit(None if hunk.startswith(("*** Add", "*** Delete")) else old, new))
    return [edit for edit in edits if edit != ("", "")]


def _patch_in(text: str) -> str:
    patch = text.partition(_PATCH_START)[2].partition(_PATCH_END)[0]
    return (shell.unescaped(patch) if patch.startswith("\\n") else patch).removeprefix("\n")


def _on_paths(does: Does, paths: list[str], detail: str = "") -> Use | None:
    plain = (path.strip().removeprefix("./") for path in paths[:_MOST_PATHS])
    usable = tuple(dict.fromkeys(path for path in plain if 0 < len(path) <= _LONGEST_PATH))
    if does == "read" and len(usable) == 1 and usable[0].endswith("/SKILL.md"):
        return Use("skill", usable, detail)
    return Use(does, usable, detail) if usable else None


def _on_file(does: Does, arguments: Object) -> Use | None:
    paths = [text_at(arguments, *_PATH_KEYS)]
    if does != "read" or len(arguments) == bool(paths[0]):
        return _on_paths(does, paths)
    lines = [arguments.get(key) for key in _RANGE_KEYS]
    paths += strings_in([arguments.get("paths"), arguments.get("include")])
    return _on_paths(does, paths, to_text(lines) if any(lines) else "")


def _editor(arguments: Object) -> Use | None:
    """Anthropic's text editor is one tool with several commands."""
    command = text_at(arguments, "command")
    return _on_file("read" if command == "view" else "write" if command == "create" else "edit", arguments)


def _patch(arguments: Object) -> Use | None:
    paths = [path for text in strings_in(arguments) for path in _PATCHED.findall(text)]
    return _on_paths("edit", paths or [text_at(arguments, "path")])


def _shell(arguments: Object) -> Use | None:
    if script := text_at(arguments, "command", "cmd"):
        return _commands(script, [script])
    words = strings_in([arguments.get("command"), arguments.get("cmd"), arguments.get("commands")])
    script = words[-1] if len(words) > 1 and words[-2] in ("-c", "-lc") else " ".join(words)
    return _commands(script, [script])


def _script(arguments: Object) -> Use | None:
    """Codex's newer models call all their tools from JavaScript."""
    script = text_at(arguments, "command", "cmd")
    if "tools." not in script:
        return _shell(arguments)
    use = _commands(script, list(shell.values_in(script, "cmd")))
    plan = script.rpartition("tools.update_plan(")[2] if "tools.update_plan(" in script else ""
    steps, statuses = (shell.values_in(plan, key, _MOST_STEPS) for key in ("step", "status"))
    if todos := "\n".join(f"[{status}] {step}" for step, status in zip(steps, statuses, strict=False)):
        return replace(use, todos=todos) if use else Use("todos", text=todos)
    return use


def _commands(script: str, commands: list[str]) -> Use | None:
    if _PATCH_START in script:
        return _on_paths("edit", _PATCHED.findall(script))
    parsed = list(map(shell.read_command, commands))
    lines = [command.line for command in parsed]
    if edited := [path for command in parsed for path in shell.files_edited(command)]:
        use = _on_paths("edit", edited)
    else:
        whole, read = "; ".join(lines), [path for line in lines for path in shell.files_read(line)]
        use = _on_paths("read", read, "" if whole.startswith("cat ") and whole.count(" ") == 1 else whole)
    return use and replace(use, by_shell=True)


def _todos(arguments: Object) -> Use | None:
    items = arguments.get("todos", arguments.get("plan"))
    if text := text_at(arguments, "todos"):
        return Use("todos", text=text)
    return Use("todos", text="\n".join(map(_todo, items))) if isinstance(items, list) else None


def _todo(item: Json) -> str:
    words = text_at(item, "content", "step", "description", "title") or " ".join(strings_in(item))
    return f"[{text_at(item, 'status') or 'pending'}] {words}"


def _plan(arguments: Object) -> Use | None:
    return Use("plan", text=plan) if (plan := text_at(arguments, "plan")) else None


def _task(arguments: Object) -> Use:
    id, subject = text_at(arguments, "taskId", "id"), text_at(arguments, "subject", "title")
    return Use("task", detail=id, text=subject, status=text_at(arguments, "status"))


def _skill(arguments: Object) -> Use:
    return Use("skill", detail=text_at(arguments, "name", "skill"))


def _subagent(arguments: Object) -> Use | None:
    """The result of one that runs in the background says only that it has started."""
    is_awaited = not (arguments.get("run_in_background") or arguments.get("background"))
    return Use("subagent") if is_awaited else None


def _ask(arguments: Object) -> Use:
    return Use("ask", text=to_text(arguments))


_READERS: Mapping[str, Callable[[Object], Use | None]] = {
    "read": partial(_on_file, "read"),
    "edit": partial(_on_file, "edit"),
    "write": partial(_on_file, "write"),
    "editor": _editor,
    "patch": _patch,
    "shell": _shell,
    "script": _script,
    "todos": _todos,
    "plan": _plan,
    "task": _task,
    "skill": _skill,
    "subagent": _subagent,
    "ask": _ask,
}
