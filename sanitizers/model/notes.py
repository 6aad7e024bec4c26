"""The words that we put into a conversation. They depend on the content alone, so they never vary."""

import re

from fairlead.sanitizers.model.changes import SECRET_NOTE, Change, Original
from fairlead.sanitizers.model.parts import Part, Reasoning, Text

_OPENING = "[fairlead: "
_PLACEHOLDER = re.compile(re.escape(_OPENING) + r"[^\]\n]{1,300}\]")
_CLEARED_OUTPUT = re.compile(re.escape(_OPENING) + r"\d{1,10} characters of output cleared; ref \w{0,12}\]")
_FENCED = re.compile(_PLACEHOLDER.pattern + "\n```")
_DISOWNED = re.compile(re.escape(_OPENING) + r"[^\]\n]*; not (the user's words|from the user)\]")
_BACKTICKS = re.compile("`+")
_UNSAFE = re.compile(r"[^\w.:/+-]+", re.ASCII)


def note(words: str) -> str:
    return f"{_OPENING}{words}]"


# Opens a system message that had to become a user's.
SYSTEM_FOLLOWS = note("a system message follows")
# Follows the first text in which a secret was masked.
ABOUT_PLACEHOLDERS = note(
    "each name that starts with FLSECRET is a placeholder for a real secret, and becomes that secret in your"
    " calls and replies. Copy it exactly, and only where the real value belongs: never into an example, a"
    " template or a file that is committed. In a shell put it in single quotes, since the value may hold a $."
    " This note is not part of the text before it"
)


def about_placeholders_at(path: str) -> Change:
    size, reason = len(ABOUT_PLACEHOLDERS), "the first placeholder"
    return Original.of(None).change(SECRET_NOTE, "inserted", False, path, reason, size, ABOUT_PLACEHOLDERS)


def is_ours(text: str) -> bool:
    return text.startswith(_OPENING)


def is_placeholder(text: str) -> bool:
    """Matches the whole text, so that real content which starts like a placeholder is still content."""
    return _PLACEHOLDER.fullmatch(text) is not None


def disowns(text: str) -> bool:
    """Says whether a text opens with a note that what follows did not come from the user."""
    return _DISOWNED.match(text) is not None


def made(text: str) -> Text:
    return Text(text=text, edited=True)


def placeholder(part: Part, words: str) -> Text:
    """Makes a note in this part's place, with the ref by which its original can be recalled."""
    ref = part.origin.original.ref
    return part.as_text(note(f"{words}; ref {ref}" if ref else words))


def cleared_output(length: int, ref: str) -> str:
    return note(f"{length} characters of output cleared; ref {ref}")


def is_cleared_output(text: str) -> bool:
    return text.startswith(_OPENING) and _CLEARED_OUTPUT.fullmatch(text) is not None


def name(untrusted: str) -> str:
    """Makes a name from the request safe to quote in a note or a reason."""
    return _UNSAFE.sub("_", untrusted[:64]) or "unnamed"


def fenced(label: str, content: str) -> str:
    """Labels and fences content. The fence is longer than any run of backticks inside, so it holds."""
    fence, start = "```", 0
    # Only a run longer than all before it is looked at, so a great many short ones cost nothing.
    while (start := content.find(fence, start)) >= 0 and (run := _BACKTICKS.match(content, start)):
        fence, start = run[0] + "`", run.end()
    return f"{note(label)}\n{fence}\n{content}\n{fence}"


def is_fenced(part: Part) -> bool:
    """Says whether a part is a file's or a tool's content that became text."""
    return isinstance(part, Text) and _FENCED.match(part.text) is not None


def head_and_tail(text: str, keep: int, ref: str = "") -> str:
    """Returns `keep` characters of the text, half from each end, around a note."""
    if len(text) <= keep:
        return text
    words = f"{len(text) - keep} characters cut here" + (f"; ref {ref}" if ref else "")
    return f"{text[: keep - keep // 2]}\n{note(words)}\n{text[len(text) - keep // 2 :]}"


def keep_marks(before: tuple[Part, ...], after: list[Part]) -> list[Part]:
    """If a removal took the last cache mark of these parts, puts it on the last part that is left."""
    mark = next((part.mark for part in reversed(before) if part.mark is not None), None)
    if mark is None or any(part.mark is mark for part in after):
        return after
    for index in reversed(range(len(after))):
        if not isinstance(after[index], Reasoning):
            return [*after[:index], after[index].with_mark(mark), *after[index + 1 :]]
    return [*after, made(note("nothing here")).with_mark(mark)]
