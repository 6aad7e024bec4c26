"""What a shrunk agent can no longer see: `uv run python benchmarks/retention.py FILE... [--budget N]`.

A file is a saved session of any agent that `fairlead check` knows, a request in any dialect, or one such
request on each line. It may be compressed with xz. Each conversation is replayed request by request, and
after each shrunk one, the reply that really followed says what the agent needed.
"""

import argparse
import json
import lzma
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from fairlead.budget.speakers import says_of, words_of
from fairlead.budget.tools import use_of
from fairlead.budget.user_role import Says
from fairlead.proxy import repair
from fairlead.proxy.sessions.finding import recognise
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.reader import Reader
from fairlead.sanitizers.jsonio import Json, Object
from fairlead.sanitizers.model.arguments import arguments_of, strings_in
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Text, ToolCall

MODEL = "claude-sonnet-4-5"
NEEDS = {
    "name": "Calls that use a name or a path from earlier",
    "edit": "Edits of text that was shown earlier",
    "prompt": "Prompts of up to 2,000 characters",
    "file": "Files that it has edited",
    "plan": "Its newest to-do list",
    "cache": "Input that a prefix cache would hold",
}


@dataclass
class Tally:
    needed: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)

    def need(self, kind: str, texts: list[str], view: str) -> None:
        if texts:
            self.needed[kind] += 1
            self.missing[kind] += not all(text in view for text in texts)


def requests_in(file: Path) -> Iterator[Object]:
    text = (lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file.read_bytes()).decode(
        "utf-8-sig"
    )
    if saved := recognise(str(file), text):
        session = saved.session
        yield session.request() | {"model": session.model or MODEL}
        return
    decoder, rest = json.JSONDecoder(), text.strip()
    while rest:
        request, end = decoder.raw_decode(rest)
        yield {"model": MODEL} | request
        rest = rest[end:].lstrip()


def all_text(messages: list[Message]) -> str:
    """What the model reads, with the arguments of calls as it wrote them."""
    parts = [part for message in messages for part in message.leaves()]
    texts = [part.text for part in parts if isinstance(part, Text)]
    return "\n".join(texts + strings_in([arguments_of(part) for part in parts if isinstance(part, ToolCall)]))


def names_used(call: ToolCall) -> set[str]:
    words = re.findall(r"[^\W\d][\w./-]*\w", " ".join(strings_in(arguments_of(call))), re.ASCII)
    return {word for word in words if len(word) >= 8 and re.search(r"[./_]|[a-z][A-Z]", word)}


def line_replaced(call: ToolCall) -> str:
    """The longest line of the text that an edit replaces, if that is long enough to tell."""
    arguments = arguments_of(call)
    if isinstance(arguments, dict):
        olds = strings_in([value for key, value in arguments.items() if key.startswith("old")])
    else:
        olds = re.findall(r"^-(.*)", str(arguments), re.MULTILINE)
    longest = max((line.strip() for old in olds for line in old.splitlines()), key=len, default="")
    return longest if len(longest) >= 20 else ""


def replay(request: Object, budget: int, tally: Tally) -> None:
    name = repair(request).dialect
    key = APIS[name].dialect.history_key

    def read(history: list[Json]) -> list[Message]:
        return [Reader(APIS[name].dialect).message(each, key) for each in history]

    messages, earlier, view, before = read(request[key]), "", None, []
    prompts, files, todos = [], set(), []
    for index, message in enumerate(messages):
        if message.role == "assistant" and index and messages[index - 1].role != "assistant":
            result = repair(request | {key: request[key][:index]}, name, budget_tokens=budget)
            sent = json.loads(result.body)[key]
            view = all_text(read(sent)) if result.ladder else None
            if view is not None:
                cached = sum(
                    1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(sent, before, strict=False))
                )
                tally.needed["cache"] += len(json.dumps(sent))
                tally.missing["cache"] += len(json.dumps(sent[cached:]))
                for kind, texts in (("prompt", prompts), ("file", files)):
                    for text in texts:
                        tally.need(kind, [text], view)
                tally.need("plan", todos, view)
            before = sent
        for call in message.calls:
            if view is not None:
                tally.need("name", [each for each in names_used(call) if each in earlier], view)
                tally.need("edit", [line] if (line := line_replaced(call)) and line in earlier else [], view)
            if (use := use_of(call)) and use.does in ("edit", "write"):
                files.update(use.paths)
            elif use and use.does == "todos":
                todos = [item.partition("] ")[2] for item in use.text.splitlines()]
        if says_of(message) & Says.PROMPT:
            typed = words_of(message).prompt
            texts = [part.text.strip() for part in message.parts if isinstance(part, Text)]
            prompts += [text for text in texts if 0 < len(text) <= 2000 and text in typed]
        earlier += f"\n{all_text([message])}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--budget", type=int, default=40_000)
    options, tally = parser.parse_args(), Tally()
    for file in options.files:
        for request in requests_in(file):
            replay(request, options.budget, tally)
    if not tally.needed:
        raise SystemExit(f"No request is over {options.budget:,} tokens. Try a smaller --budget.")
    print("| What the agent needed | Cases | Missing |\n|---|---|---|")
    for kind, meaning in NEEDS.items():
        if needed := tally.needed[kind]:
            cases = f"{needed / 1e6:.0f} MB" if kind == "cache" else f"{needed:,}"
            print(f"| {meaning} | {cases} | {tally.missing[kind] / needed:.1%} |")


if __name__ == "__main__":
    main()
