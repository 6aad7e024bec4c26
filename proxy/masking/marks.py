"""Finds the secrets that have no format, and are marked by a name such as PASSWORD= or by their position."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import re2

from fairlead.proxy.masking.looks import (
    JUDGED,
    Finding,
    Written,
    could_be_secret,
    is_a_name,
    is_a_passphrase,
    kind_of_setting,
    looks_generated,
    looks_random,
    marked,
    may_name_a_secret,
)

# The most bytes that RE2 may take for one pattern.
RE2_MEMORY = 64 << 20
# Tools put a line's number or a file's name before the line.
_GUTTER = rb"(?:[^\n]{0,200}\d(?:\x1b\[\d*m)? ?(?:\xe2\x86\x92|\xe2\x94\x82|[|:\t-])|\S{1,200}:)?"
# A match is the last word of a name, and what gives that name a value.
_ASSIGNMENT = (
    rb"(?i)(?:pass|pw|psk|secret|credential|key|token|_pat|auth|salt)(?:\w{0,12}|\w{0,4}_\w{0,24})"
    rb"""(?:["']?\]?[ \t]*\??[=:>]|["']?,?\r?\s[^\n]{0,60}\bvalue["']?[=:]|","value":|["'], ?["'])"""
)
_NAME_BEFORE = re.compile(rb"[\w.-]{0,80}\Z")
_NAME_REST = re.compile(rb"\w*+")
_SIGN = re.compile(
    rb"""(?P<typed>: ?&?(?:str|[Ss]tring|Final\S{0,20}) = )"""
    rb"""|(?P<default>:-)"""
    rb"""|["']?\]?[ \t]*+(?:[:?]=|=>|[=:])[ \t]*+(?P<block>[|>][+-]?\r?\n%s[ \t+]++)?"""
    rb"""|(?P<element>"?>(?:<!\[CDATA\[)?)"""
    rb"""|(?P<pair>["']?,?\s*+%s[\s+]*+["']?(?i:value)["']?[=:][ \t]*+)"""
    rb"""|(?P<argument>["'], ?)""" % (_GUTTER, _GUTTER)
)
_QUOTED = re.compile(
    rb""""(?:"")?((?:[^"\\\r\n]|\\.){0,4096}+)"|'(?:'')?([^'\r\n]{0,4096}+)'|`([^`\s]{0,4096}+)`"""
)
_IN_AN_ELEMENT = re.compile(rb"[^<\s]{0,4096}?(?=(?:\]\]>)?</)")
_TO_A_BRACE = re.compile(rb"[^\s}]{0,4096}+(?=\})")
_TO_A_SPACE = re.compile(rb"\S{0,4096}+")
_TO_A_QUOTE = {b'"': re.compile(rb'[^\s"]{0,4096}+'), b"'": re.compile(rb"[^\s']{0,4096}+")}
_TO_A_DELIMITER = re.compile(rb"""[^\s"'`;&,<>\\]{0,4096}+""")
_WORDS_TO_THE_END = re.compile(rb"[a-z ]{0,130}[a-z](?=\r?\n|\Z)")
_LINE_ENDS = re.compile(rb"""[ \t]*+(?:[\r\n#]|\Z)|[ \t]++;|["']""")
# After the gutter may come a byte order mark, a diff's sign, a list's dash or a keyword.
_LINE_OPENS = re.compile(_GUTTER + rb"(?:\xef\xbb\xbf)?[\s#+>-]*+(?:(?:export|ENV|ARG|set)\s+)?")
_SIGNS_OF_A_PROGRAM = re.compile(
    rb"(?m)\w\(|[;(]\r?$|\b(?:class|def|return|import|const|struct|type|var|func|do) |:param| => | := |\w\{"
)
_CODE = re.compile(
    rb"[!&*@(\[{]*[A-Za-z_$][\w$]*(?:(?:\??\.|::|->)[A-Za-z_$][\w$]*)*(?:[(\[<{].*|[!?]?[,;)}]+)$"
)
_COMMAND_OPENS = re.compile(rb"(?:[\w\"'/] .*|^\s+)-\S+ ?(?:\S+=)?\Z")
_OF_A_MANUAL = re.compile(
    rb"(?i)(?:^|\s)(?:the|an?d?|or|is|are|to|of|for|not|with|if|when|used?|instead|options?|flags?|usage:)\s"
    rb"|\S   "
)
_FLAG = re.compile(rb"\s(?:-[-D][\w.=-]+|--(?:set|env|build-arg)[\w-]* [\w.-]+)\Z")
_NEXT_PARAMETER = re.compile(rb"[&;][A-Za-z_]{3,40}=")

# Passwords in a URL, a command, a statement or a file's line.
_WORD = rb"""(?:"[^"\n]+"|'[^'\n]+'|[^\s"'`;\\-][^\s"'`;\\]*)"""
_QUOTED_WORD = rb"""(?:"[^\s"+,.][^\s"]*"|'[^\s'+,.][^\s']*'|`[^\s`]+`)"""
_OPTIONS = rb" (?:[^\s|&;]+ ){0,6}?"
_BEFORE_A_PASSWORD = (
    rb"\b(?:mysql|mariadb)[\w-]*%s-p" % _OPTIONS,
    rb"\b(?:(?:docker|podman|az|oc|registry) login|mongo(?:sh|dump|restore)?)%s-p " % _OPTIONS,
    rb"\b(?:redis|valkey)-cli%s-a " % _OPTIONS,
    rb"\bsqlcmd%s-P " % _OPTIONS,
    rb"\bsshpass -p ?| -(?:store|key)pass | -pass(?:in|out|word)? pass:",
    rb"\bmachine [\w-]+\.[\w.-]+\s+login \S+\s+password ",
)
# Each has one group. With a kind, that is the secret. With none, it starts with a name and ends with a value.
_POSITIONS = (
    ("url-password", rb"""[a-z]://[^\s:/"'<>]{0,128}:([^\s/"'<>]{1,256})@[\w\[]"""),
    ("url-password", rb"""\w:([^\s:"'<>]+)@(?:tcp|unix)\("""),
    (
        "bearer-token",
        rb"""(?i:authorization["']?[ \t]*[:=][ \t]*["']?(?:bearer|basic|token)) ([\w.~+/=-]{16,})""",
    ),
    # The scanner misses Anthropic's login tokens, OpenAI's keys that end in a dash, and a lone AWS key's id.
    ("openai-api-key", rb"(sk-(?:proj|svcacct|admin)-[\w-]{20,74}T3BlbkFJ(?:[\w-]{73}|[\w-]{57})-)"),
    ("anthropic-login-token", rb"(sk-ant-o[ar]t\d\d-[\w-]{60,})"),
    ("aws-access-key", rb"((?:AKIA|ASIA)[A-Z0-9]{16})(?:[^A-Za-z0-9]|$)"),
    ("password", rb"""\bcurl (?:\S+ ){0,8}?(?:-u|--user) ["']?[\w.@-]+:([^\s"']+)"""),
    ("password", rb"(?:%s)(%s)" % (b"|".join(_BEFORE_A_PASSWORD), _WORD)),
    ("password", rb"(?i:(?:with|login|encrypted|user \w+) password|identified by) '([^'\n]+)'"),
    ("password", rb"""\b(?i:(?:uid|user(?: id|name)?)=[\w.@-]+(?:; ?| )(?:pwd|password))=([^\s"'`;]+)"""),
    # A line of .pgpass. Its user has a letter that no IPv6 address has.
    (
        "password",
        rb"""(?:^|[\s"'+\x{feff}\x{2192}]|\d:|pgpass:)[\w.*/-]+:(?:\d{4,5}|\*):[\w*-]+:"""
        rb"""[\w.@-]*[g-zG-Z*][\w.@-]*:((?:[^\s:\\"']|\\[:\\])+)(?:["'\r\n]|$)""",
    ),
    (None, rb"""\bvariable ("\w+" \{(?:[^{}\n]*\n){0,4}?[^{}\n]*\bdefault += "[^"\n]+")"""),
    (None, rb"(\s--[\w.-]*(?i:password|pass|secret|token|key) +%s)" % _WORD),
    (None, rb"(?:\bENV|\bsetx|\bsetenv|\bset -g?x) (\w*(?i:password|pass|secret|token|key) +%s)" % _WORD),
    (None, rb"(?:\blogin \S+\s+(?:\+|\S*\d[^a-z]*?)?|\brequire|\bauth_)(pass(?:word)? +%s)" % _WORD),
    (None, rb"((?i:password)(?:`? is|:?\*\*:?)? %s)" % _QUOTED_WORD),
)
_PORTS = re.compile(rb"[\d.]+(?::\d+)+")
_ANY_POSITION = b"|".join(pattern for _, pattern in _POSITIONS)
_NAME_AND_VALUE = re.compile(rb"""\W*+([\w.-]++)(?s:.*?)\s("[^"]*+"|'[^']*+'|\S++)\Z""")


@cache
def linear(pattern: bytes) -> Any:
    """Compiles a pattern for RE2, whose time is linear in the text."""
    options = re2.Options()
    options.max_mem = RE2_MEMORY
    return re2.compile(pattern, options)


def marked_in(text: bytes, on_candidate: Callable[[], None]) -> Iterator[Finding]:
    for found in linear(_ASSIGNMENT).finditer(text):
        on_candidate()
        if finding := _assigned_at(text, found.start()):
            yield finding
    for found in linear(_ANY_POSITION).finditer(text):
        on_candidate()
        value, kind, name = found[found.lastindex], _POSITIONS[found.lastindex - 1][0], b""
        if not kind and (named := _NAME_AND_VALUE.match(value)):
            name, value = named[1], _unquoted(named[2])
            is_argument = b"--" in named[0][:3] and _is_in_a_command(value, text, found.end() - len(named[2]))
            kind = kind_of_setting(name, value, "config" if is_argument else "bare")
        value = _unquoted(value)
        if kind and could_be_secret(value) and not is_a_name(value) and not _PORTS.fullmatch(value):
            yield marked(value, kind, name, text.rfind(value, *found.span(found.lastindex)))


def _is_in_a_command(value: bytes, text: bytes, at: int) -> bool:
    """Tells whether the value after a flag, which starts `at`, is in a command and not in a manual."""
    before = text[max(at - 200, 0) : at].rpartition(b"\n")[2]
    return bool(
        _COMMAND_OPENS.search(before)
        and not (value.isupper() or value.endswith((b".", b",")))
        and not _OF_A_MANUAL.search(before[-60:] + text[at : at + len(value) + 30].partition(b"\n")[0])
    )


def _unquoted(word: bytes) -> bytes:
    return word[1:-1] if word[0] == word[-1] and word[0] in b"\"'`" else word


def _assigned_at(text: bytes, at: int) -> Finding | None:
    """`at` is in the last word of a name that is given a value."""
    name_start = _matched(_NAME_BEFORE.search(text, max(at - 80, 0), at)).start()
    name_end = _matched(_NAME_REST.match(text, at)).end()
    if not may_name_a_secret(name := text[name_start:name_end]) or not (sign := _SIGN.match(text, name_end)):
        return None
    before = text[max(name_start - 300, 0) : name_start].rpartition(b"\n")[2]
    if sign["argument"] and not (name.isupper() and before[-2:-1] == b"("):
        return None  # Any list has strings with commas between them.
    value, written = _value_after(sign, name, before)
    around = text[max(name_start - 300, 0) : sign.end() + len(value) + 300].replace(value, b"")
    if written == "config" and _SIGNS_OF_A_PROGRAM.search(around):
        is_quoted = _QUOTED.match(text, sign.end())
        if not is_quoted and _CODE.match(value[:JUDGED]):
            return None
        if not name.isupper():
            written = "quoted" if is_quoted else "bare"
    kind = kind_of_setting(name, value, written)
    return marked(value, kind, name, text.find(value, sign.end())) if kind else None


def _value_after(sign: re.Match[bytes], name: bytes, before: bytes) -> tuple[bytes, Written]:
    """Returns the value, which is empty if it is a piece of code. `before` is the line up to the name."""
    text, start = sign.string, sign.end()
    is_variable = sign[0] == b"=" and name.isupper()
    if sign["element"] or sign["default"]:
        found = (_IN_AN_ELEMENT if sign["element"] else _TO_A_BRACE).match(text, start)
        # An element that is only named so may be a label, as in a file of translations.
        return found[0] if found else b"", "bare" if sign[0].startswith(b'"') else "config"
    if quoted := _QUOTED.match(text, start):
        value = quoted[quoted.lastindex or 0]
        # In a file of translations, a label is set like a variable too.
        is_variable = is_variable and not (value.istitle() and value.isalpha())
        return value, "variable" if is_variable else "bare" if sign["argument"] else "config"
    if sign["typed"] or sign["argument"]:
        return b"", "bare"
    # With no space after it, a colon only parts the fields of something like an ARN.
    opens_line = bool(sign["pair"] or (sign[0] != b":" and _LINE_OPENS.fullmatch(before)))
    if opens_line and (words := _WORDS_TO_THE_END.match(text, start)) and is_a_passphrase(words[0]):
        return words[0], "config"
    # In "NAME=value" and 'Name: value', the quote before the name says where the value ends.
    to_its_quote = None if sign[0][:1] in b"\"'" else _TO_A_QUOTE.get(before[-1:])
    value = _matched((to_its_quote or (_TO_A_SPACE if opens_line else _TO_A_DELIMITER)).match(text, start))[0]
    is_the_line = bool((opens_line or to_its_quote) and _LINE_ENDS.match(text, start + len(value)))
    if is_variable and opens_line and not to_its_quote and not value.endswith((b",", b")", b";")):
        return value, "variable"
    if is_the_line and looks_generated(value) and not _NEXT_PARAMETER.search(value):
        return value, "config"
    value = _NEXT_PARAMETER.split(value)[0]
    if _CODE.match(value[:JUDGED]) or not (sign[0] == b"=" or is_the_line or looks_random(value)):
        return b"", "bare"
    if is_variable:
        return value.rstrip(b";"), "variable"
    if sign[0] == b"=" and _FLAG.search(before + name) and _is_in_a_command(value, text, start):
        return value, "config"
    return value, "config" if is_the_line or before[-1:] in (b"?", b"&", b";") else "bare"


def _matched(found: re.Match[bytes] | None) -> re.Match[bytes]:
    """The patterns that this is used with also match an empty text."""
    assert found
    return found
