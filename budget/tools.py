"""Tells what a call does from its tool's name and arguments, for the tools of the common coding agents.

Of shell commands and Codex's scripts it knows the common spellings, and is no parser. What it misses still
reaches the digest's index.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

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
# Anthropic's text editor is one tool with several commands. The others edit.
_EDITOR_COMMANDS = {"view": "read", "create": "write"}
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

# Only so much of a command is read, outside its here-documents, and only so many calls of a script.
_MOST_CHARS, _MOST_CALLS = 2000, 16
_LONGEST_PROGRAM = 20_000
_HERE = re.compile(r"""(?<!<)<<-? ?\\?["']?([A-Za-z_]\w{0,60})["']?""")
_START = r"(?:^|&&|\|\||[;({]) ?(?:(?:then|do|else|sudo) )?"
_READ = re.compile(_START + r"(?:cat|nl|head|tail|sed -n) ([^|&;<>]*)(?=$|[|&;])")
_WRITE = re.compile(r"(?:(?<![2&>=-])>>?|(?<![\w-])tee (?:-a )?) ?([^\s|&;)]+)")
_IN_PLACE = re.compile(_START + r"(?:sed (?:-[Er] )?-[Er]?i|perl -0?p ?-?i)\S* ([^|&;<>]*)")
_MOVED = re.compile(_START + r"(?:git )?(?:mv|cp) [^|&;<>]* (\S+\.\w+) ?(?=$|[|&;])")
_INTERPRETER = re.compile(r"\b(?:python[\d.]*|node) (?:-[ce] |(?:- )?<<)")
# Each finds a name or a string that a Python or JavaScript program writes to.
_TARGET = r"""(\w{1,60}|"[^"\n]{1,300}"|'[^'\n]{1,300}')"""
_PROGRAM_WRITES = re.compile(
    rf"""open\({_TARGET}, ?["'][wa]|writeFile(?:Sync)?\({_TARGET}|(?<![\w.]){_TARGET}\)?\.write_text\("""
)
# What stands in quotes and is no path, such as sed's script.
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.?)*+(?:"|$)""")
_PATH = re.compile(r"(?![-\d]|/dev/)[\w~./@+-]+")
_SED_SCRIPT = re.compile(r"[sy]/.*/.*/\w*|/.*/\w?")

_LITERAL = r"""("[^"\\]*+(?:\\.[^"\\]*+)*+"|'[^'\\]*+(?:\\.[^'\\]*+)*+'|`[^`]*+`)"""
_ESCAPES = (
    ("\\\\", "\0"),
    ("\\n", "\n"),
    ("\\t", "\t"),
    ('\\"', '"'),
    ("\\'", "'"),
    ("\\`", "`"),
    ("\0", "\\"),
)


class FileEdit(NamedTuple):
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
    use = _use_by(kind, arguments if isinstance(arguments, dict) else {"command": arguments})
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


def edits_by(message: Message, call: int, path: str) -> list[FileEdit]:
    """Returns what one of a message's calls does to this file."""
    return _edits(arguments_of(message.calls[call]), path)


def replaced_by(call: ToolCall) -> str:
    """Returns the text that a call takes out of a file. A patch's context does not count."""
    arguments = arguments_of(call)
    if patch := "".join(map(_patch_in, strings_in(arguments))):
        return "\n".join([line[1:] for line in patch.splitlines() if line.startswith("-")])
    return "\n".join([edit.old or "" for edit in _edits(arguments)])


def _edits(arguments: Json, path: str = "") -> list[FileEdit]:
    several = arguments.get("edits") if isinstance(arguments, dict) else None
    edits = [
        FileEdit(text_at(edit, *_REPLACED_KEYS), text_at(edit, *_WRITTEN_KEYS))
        for edit in (several if isinstance(several, list) else [arguments])
    ]
    if any(map(any, edits)):
        return edits
    if patch := text_at(arguments, "diff") or next(filter(None, map(_patch_in, strings_in(arguments))), ""):
        return _hunks(patch, path)
    commands = (text for text in strings_in(arguments) if "<<" in text)
    return [FileEdit("", "\n...\n".join(_split_command(text)[1])) for text in commands]


def _hunks(patch: str, path: str) -> list[FileEdit]:
    edits, is_wanted = list[FileEdit](), True
    for hunk in _HUNK_START.split(patch):
        if named := _PATCHED.match(hunk):
            is_wanted = named[1].strip().endswith(path)
        if is_wanted:
            lines = [line for line in hunk.splitlines() if not line.startswith(("@@", "***"))]
            old = "\n".join([line[1:] for line in lines if not line.startswith("+")])
            new = "\n".join([line[1:] for line in lines if not line.startswith("-")])
            edits.append(FileEdit(None if hunk.startswith(("*** Add", "*** Delete")) else old, new))
    return [edit for edit in edits if edit != ("", "")]


def _patch_in(text: str) -> str:
    patch = text.partition(_PATCH_START)[2].partition(_PATCH_END)[0]
    return (_unescaped(patch) if patch.startswith("\\n") else patch).removeprefix("\n")


def _on_paths(does: Does, paths: list[str], detail: str = "") -> Use | None:
    plain = (path.strip().removeprefix("./") for path in paths[:_MOST_PATHS])
    usable = tuple(dict.fromkeys(path for path in plain if 0 < len(path) <= _LONGEST_PATH))
    if does == "read" and len(usable) == 1 and usable[0].endswith("/SKILL.md"):
        return Use("skill", usable, detail)
    return Use(does, usable, detail) if usable else None


def _use_by(kind: str, arguments: Object) -> Use | None:
    match kind:
        case "read":
            paths = [
                text_at(arguments, *_PATH_KEYS),
                *strings_in([arguments.get("paths"), arguments.get("include")]),
            ]
            lines = [arguments.get(key) for key in _RANGE_KEYS]
            return _on_paths("read", paths, to_text(lines) if any(lines) else "")
        case "edit" | "write":
            return _on_paths("edit" if kind == "edit" else "write", [text_at(arguments, *_PATH_KEYS)])
        case "editor":
            return _use_by(_EDITOR_COMMANDS.get(text_at(arguments, "command"), "edit"), arguments)
        case "patch":
            paths = [path for text in strings_in(arguments) for path in _PATCHED.findall(text)]
            return _on_paths("edit", paths or [text_at(arguments, "path")])
        case "script" if "tools." in text_at(arguments, "command", "cmd"):
            return _use_by_script(text_at(arguments, "command", "cmd"))
        case "shell" | "script":
            command = _command_in(arguments)
            return _use_by_commands(command, [command])
        case "todos":
            if text := text_at(arguments, "todos"):
                return Use("todos", text=text)
            items = arguments.get("todos", arguments.get("plan"))
            if isinstance(items, list):
                return Use("todos", text="\n".join(map(_todo, items)))
        case "plan" if plan := text_at(arguments, "plan"):
            return Use("plan", text=plan)
        case "task":
            id, subject = text_at(arguments, "taskId", "id"), text_at(arguments, "subject", "title")
            return Use("task", detail=id, text=subject, status=text_at(arguments, "status"))
        case "skill":
            return Use("skill", detail=text_at(arguments, "name", "skill"))
        # The result of one that runs in the background says only that it has started.
        case "subagent" if not (arguments.get("run_in_background") or arguments.get("background")):
            return Use("subagent")
        case "ask":
            return Use("ask", text=to_text(arguments))
    return None


def _todo(item: Json) -> str:
    words = text_at(item, "content", "step", "description", "title") or " ".join(strings_in(item))
    return f"[{text_at(item, 'status') or 'pending'}] {words}"


def _command_in(arguments: Object) -> str:
    if command := text_at(arguments, "command", "cmd"):
        return command
    words = strings_in([arguments.get("command"), arguments.get("cmd"), arguments.get("commands")])
    return words[-1] if len(words) > 1 and words[-2] in ("-c", "-lc") else " ".join(words)


def _use_by_script(script: str) -> Use | None:
    """Codex's newer models call all their tools from JavaScript."""
    use = _use_by_commands(script, _values_in(script, "cmd", _MOST_CALLS))
    _, called, plan = script.rpartition("tools.update_plan(")
    if not called:
        return use
    steps, statuses = (_values_in(plan, key, _MOST_STEPS) for key in ("step", "status"))
    if todos := "\n".join(f"[{status}] {step}" for step, status in zip(steps, statuses, strict=False)):
        return replace(use, todos=todos) if use else Use("todos", text=todos)
    return use


def _use_by_commands(script: str, commands: list[str]) -> Use | None:
    if _PATCH_START in script:
        return _on_paths("edit", _PATCHED.findall(script))
    lines = [_split_command(command)[0] for command in commands]
    if edited := [path for paths in map(_files_edited, lines, commands) for path in paths]:
        use = _on_paths("edit", edited)
    else:
        read = [path for line in lines for path in _paths_among(" ".join(_READ.findall(line)).split())]
        whole = "; ".join(lines)
        use = _on_paths("read", read, "" if whole.startswith("cat ") and whole.count(" ") == 1 else whole)
    return use and replace(use, by_shell=True)


def _split_command(command: str) -> tuple[str, list[str]]:
    """Returns a command as one line without its here-documents, and those of them that go into files."""
    lines, documents, at, left = [], [], 0, _MOST_CHARS
    while at < len(command) and left > 0:
        line = command[at : at + left].partition("\n")[0]
        lines.append(line)
        at += len(line) + 1
        left -= len(line) + 1
        if "<<" in line and (here := _HERE.search(line)):
            end = re.compile(rf"\n\t*{here[1]}$", re.MULTILINE).search(command, at - 1)
            stop, after = end.span() if end else (None, len(command))
            if _WRITE.search(line) and re.search(r"\b(cat|tee) ", line):
                documents.append(command[at:stop])
            at = after + 1
    whole = "; ".join(filter(str.strip, lines)).replace("\\; ", " ")
    return " ".join(whole.split()), documents


def _files_edited(line: str, command: str) -> list[str]:
    bare = _QUOTED.sub(lambda quoted: quoted[0] if _PATH.fullmatch(quoted[0][1:-1]) else "''", line)
    written = [*_WRITE.findall(bare), *_MOVED.findall(bare)]
    if _INTERPRETER.search(line):
        written += _written_by_program(command[:_LONGEST_PROGRAM])
    in_place = _paths_among(" ".join(_IN_PLACE.findall(bare)).split())
    changed = [path for path in in_place if not _SED_SCRIPT.fullmatch(path)]
    return [path for path in _paths_among(written) + changed if not path.endswith(".log")]


def _written_by_program(program: str) -> Iterator[str]:
    for found in islice(_PROGRAM_WRITES.finditer(program), _MOST_CALLS):
        target = next(filter(None, found.groups()))
        if target[0] in "'\"":
            yield target
        else:
            assigned = rf"""\b{target} ?= ?(?:[\w.]{{0,20}}Path\()?["']([^"'\n]{{1,300}})["']"""
            yield from re.findall(assigned, program[: found.start()])[-1:]


def _paths_among(words: list[str]) -> list[str]:
    return [bare for word in words if _PATH.fullmatch(bare := word.strip("'\""))]


def _values_in(script: str, key: str, most: int) -> list[str]:
    """Returns the strings that some JavaScript gives to this key, as in `tools.exec_command({cmd: "ls"})`."""
    pattern = rf"""{key}["']? ?: ?{_LITERAL}"""
    return [_unescaped(found[1][1:-1]) for found in islice(re.finditer(pattern, script), most)]


def _unescaped(text: str) -> str:
    """Returns the text that a JavaScript string stands for."""
    for escape, character in _ESCAPES:
        text = text.replace(escape, character)
    return text
