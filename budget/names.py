"""The digest's index: the paths and identifiers that went out of view, the likeliest to be used first."""

import re
from collections import defaultdict
from itertools import combinations
from math import sqrt
from typing import NamedTuple

from fairlead.budget.draft import Draft
from fairlead.budget.history import Leaf, Timeline, file_name
from fairlead.budget.meter import Meter
from fairlead.sanitizers.model.arguments import arguments_of, strings_in
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Attachment, Part, Text, ToolCall, ToolResult

WORD, _JOINT = re.compile(r"\w{7,}"), re.compile("[./]")
_IN_A_NAME = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./-"
# Every other character of ASCII parts two words. What is beyond ASCII is parted later, since it is rare.
_SPACES = bytes(byte if byte in _IN_A_NAME or byte > 127 else 32 for byte in range(256))
_BEYOND_ASCII = bytes(range(128, 256))
# A name has 7 to 160 characters, and a joint that no ordinary word has. A method such as `.sorted` is none.
_JOINT_IN_A_NAME = r"[_./][^\W\d_]|[A-Z](?<=[a-z].)|[_./]\d(?<=[^\W\d_]..)"
_NAME = re.compile(
    r"(?<![\w./-])-{0,2}(?:\.(?=\w[\w.-]{0,159}+(?!/)))?+"
    rf"(?=[a-z]*+[\w./-]{{0,159}}?(?:{_JOINT_IN_A_NAME}))([\w./][\w./-]{{5,158}}\w)(?![./-]{{0,9}}\w)"
)
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}m")
# The index leaves out what is no part of a name: a spread, what is left of a URL's scheme, a diff's side.
_BEFORE_A_NAME = re.compile(r"\A(?:\.\.\./?|/{2,}|[ab]/(?=.*[./]))")
# Only so much of one text is read, half from each end.
_MOST_CHARS = 200_000
# The index looks back over this many bytes for each token of its room, up to a limit.
_LOOK_BACK, _FURTHEST = 300, 700_000
# How much more a mention counts if the agent made it, or if it stands in a file that was edited or read.
_BY_THE_AGENT, _IN_AN_EDITED_FILE, _IN_A_FILE = 6, 4, 2


class Names(NamedTuple):
    # Those that are out of view, the likeliest to be used first.
    ranked: list[str]
    # How much each word in a name has lately been used by the agent and the user themselves.
    own: dict[str, float]


def _names_by_leaf(message: Message) -> dict[int, tuple[bool, str]]:
    """Returns, by leaf, whether it is a tool's output, and its names with spaces between."""
    found, leaf = {}, -1
    for part in message.parts:
        leaf += 1 + (len(part.parts) if type(part) is ToolResult else 0)
        if names := names_in(text_of(part)):
            found[leaf] = type(part) is ToolResult, names
    return found


def text_of(part: Part) -> str:
    if type(part) is ToolResult:
        return " ".join(map(text_of, part.parts))
    if type(part) is ToolCall:
        return " ".join(strings_in(arguments_of(part)))
    return (part.text or "") if isinstance(part, Text | Attachment) else ""


def names_in(text: str) -> str:
    """Returns the names with spaces between, which takes far less memory than a list."""
    if len(text) > _MOST_CHARS:
        text = f"{text[: _MOST_CHARS // 2]} {text[-_MOST_CHARS // 2 :]}"
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    raw = text.encode(errors="replace")
    words = dict.fromkeys(raw.translate(_SPACES).split())
    # Most words are short or plain, and these tests are far quicker than the pattern.
    unusual = [word for word in words if len(word) > 6 and not (word.isalpha() and word[1:].islower())]
    if len(raw) > 1.5 * len(text):
        unusual = [word for word in unusual if word.translate(None, _BEYOND_ASCII)]
    return " ".join(_NAME.findall(b" ".join(unusual).decode()))


def rank_names(draft: Draft, timeline: Timeline, room: int) -> Names:
    """A mention counts for more if it is recent, if it stands among few others, and if the agent made it."""
    files = {
        view.at: _IN_AN_EDITED_FILE if file_name(path) in timeline.edited_names else _IN_A_FILE
        for path, views in timeline.views.items()
        for view in views.values()
    }
    scores, own, in_view, age = defaultdict[str, float](float), defaultdict[str, float](float), set[str](), 0
    for place in reversed(range(draft.end)):
        planned = draft.kept.get(place)
        for leaf, (is_output, text) in timeline.history.read(_names_by_leaf, place).items():
            names = text.split()
            if not is_output:
                weight = 1 / (draft.end - place + 20) / sqrt(len(names) + 3)
                for word in WORD.findall(text):
                    own[word] += weight
            if planned and not planned.has_cut(leaf):
                in_view.update(names)
                continue
            weight = files.get(Leaf(place, leaf), 1) if is_output else _BY_THE_AGENT
            weight /= (30 * room + age) * sqrt(len(names) + 10)
            for name in names:
                scores[name] += weight
        # A name's age is how many bytes went out of view after it.
        age += timeline.history.prices[place].cost.bytes - (planned.cost.bytes if planned else 0)
        if age > min(max(room, 200) * _LOOK_BACK, _FURTHEST):
            break
    names = [name for name in scores if name not in in_view]
    return Names(sorted(names, key=lambda name: -scores[name] / (len(name) + 4)), own)


def write_index(names: list[str], told: str, room: int, meter: Meter) -> str:
    """Returns the first names that fit, paths first, less those that are `told` or part of another."""
    chosen: dict[str, None] = {}
    known = {part for name in names_in(told).split() for part in _parts_of(name)}
    for found in names:
        name = _BEFORE_A_NAME.sub("", found)
        if name in known or (name != found and not _NAME.match(name)):
            continue
        parts = _parts_of(name)
        known.update(parts)
        for part in parts:
            if part in chosen:
                del chosen[part]
                room += meter.size(part)
        room -= meter.size(name)
        if room < 0:
            break
        chosen[name] = None
    return " ".join(sorted(chosen, key=lambda name: ("/" not in name, name)))


def _parts_of(name: str) -> list[str]:
    """Returns a name with the shorter ones that it shows: `a.b.c` shows `a.b`, `b.c` and `b`."""
    joints = [-1, *[joint.start() for joint in _JOINT.finditer(name)], len(name)]
    return [name[start + 1 : end] for start, end in combinations(joints, 2)]
