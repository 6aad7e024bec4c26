"""Judges by a value's looks, and by the name that it is given to, whether it is a secret.

Most things that follow `password:` in a project are no secret: they are labels in some language, types,
expressions and dummies. So the less generated a value looks, the surer its place must be.
"""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from fairlead.proxy.policy import SHORTEST_SECRET

# A long value is judged by this much of its start.
JUDGED = 200
# How a value is given, from the surest way to the least sure: as in NAME=value, on a line of a config
# file, as a string in a program, or bare, where it could be a name in a program.
Written = Literal["variable", "config", "quoted", "bare"]

# A name that ends with one of these words holds a secret of that kind.
_KINDS = (
    (
        "password",
        rb"pass(?:word|wd|phrase|code)|(?:^|[_.-]|db|admin|root|user|require)(?:pass|pw|psk)|[_.-]pwd",
    ),
    ("secret", rb"secret|secret[_.-]?key[_.-]?base|credentials?"),
    (
        "api-key",
        rb"(?:api|secret|private|access|auth|encryption|signing|master|license|account|app)[_.-]?key",
    ),
    ("token", rb"token"),
)
_NAMES = tuple(
    (kind, re.compile(rb"(?i)(?:%s)(?:_(?:prod\w*|dev|test|staging|live|old|new)|_?\d+)?$" % words))
    for kind, words in _KINDS
)
_ANY_WORD = re.compile(b"|".join(words for _, words in _KINDS), re.IGNORECASE)
# A name such as PASSWORD_ADMIN holds one if the value looks like one, unless it only describes a secret.
_WORD_INSIDE = tuple((kind, re.compile(rb"(?i)(?:%s)_\w+$" % words)) for kind, words in _KINDS)
_DESCRIBES = re.compile(
    rb"(?i)_(?:ids?|name|file|path|dir|ur[il]|arn|ref|hash\w*|digest|sha\d*|checksum|fingerprint|address|type"
    rb"|version|field|header|prefix|pattern|regex|re|chars|alphabet|algorithm|class|format)$"
)
# Such a name holds a secret only if the value is long and looks random.
_VAGUE_NAME = re.compile(rb"_(?:KEY|PAT|AUTH|SALT)$|(?:^|_)auth$")
# What follows must start a word of the name, or ADMIN_TOKEN would pass for a "min_token".
_STARTS_A_WORD = rb"(?:^|[_.-]|(?<=[a-z\d])(?=[A-Z]))"
_NOT_A_CREDENTIAL = re.compile(
    rb"(?i:csrf\w*[.-]?(?:token|key)$|hashed)|%s(?i:"
    rb"(?:idempotency|public|public_?key|publishable|partition|sort|foreign|gpg|max|min|num)[_.-]?(?:token|key)"
    rb"|cache[_.-]?key|(?:existing|tls|pull)[_.-]?secret|(?:render|compute|shadow|first|second)[_.-]?pass)$"
    % _STARTS_A_WORD
)
# In data these are cursors and the like. In capitals they are settings, such as a service's SYNC_TOKEN.
_A_CURSOR = re.compile(
    rb"%s(?i:(?:page|next|nextpage|starting|lock|change|client.request|continuation|cancel|cancellation|sync"
    rb"|resume|cache|primary)[_.-]?(?:token|key))$" % _STARTS_A_WORD
)
# The name of a label, a message or a route.
_OF_A_LABEL = re.compile(
    rb"(?i)(?:^|[_.-])(?:show|hide|change|reset|forgot|lost|confirm|repeat|retype|enter|wrong|invalid|missing"
    rb"|incorrect|empty|generate|label|field|button|title|error|notice|msg|text|placeholder)"
)

_EXAMPLE = re.compile(
    rb"(?i)example|your|change[_-]?(me|this|it)|placeholder|redacted|dummy|xxxxx|\*\*\*|\.\.\.|[_-]here$"
    rb"|^(test|fake|mock|sample|my|some|invalid|valid|new|old|wrong)([_-]|(?=[a-z_-]+$))"
    rb"(api|access|secret|token|key|pass)"
)
# What tests and manuals use. In an env file it is somebody's password all the same.
_DUMMY = re.compile(
    rb"(?i:abc123|abcdef|123456|qwerty|foobar|^(?:test|fake|mock|foo)[\d_-])|^Test[A-Z]{1,5}[a-z]{2}"
    rb"|^[a-z_-]*(?:pass(?:w[o0]r?d)?|secret|token|key|test|admin)[a-z_-]*\d+!?$"
)
_DEFAULTS = frozenset(
    b"password passwd secret postgres postgresql mariadb mongodb rabbitmq minioadmin default required"
    b" optional string boolean undefined disabled enabled database development production localhost"
    b" username 123456 12345678 encrypted external internal inherit include generated anonymous"
    b" nullable sensitive readonly writeonly".split()
)
# "Password" in the languages that write it in ASCII.
_TRANSLATED = re.compile(
    rb"(?i)passw[ou]r|passord|paswoord|pasvort|pasfhocal|wachtwoord|wagwoord|kennwort|contrase[ng]|contrasinal"
    rb"|senha|senhal|^parol|palavra|^clave|^chiave|mot.?de.?passe|salasana|adgangskode|kodeord|losenord|haslo"
    rb"|heslo|geslo|lozink|zaporka|jelszo|sifre|sandi$|laluan|pasahitz|cyfrinair|ger-tremen|nenosiri|nywila"
    rb"|slaptazod|phasiwedi|lykilor|fjalekalim|matkhau"
)
_REFERENCE = re.compile(
    rb"\$(?:[A-Z0-9]+|[A-Za-z]+\d*|\w*_\w*)$|\$[{(]|.*\$\{|.*\{\{|%[(\w]\w*[%)]"
    rb"|<.*>$|\{.*\}$|\[.*\]$|\w+://|arn:|!\w+ |[A-Z]:\\"
)
# A version, a call or an index, a command's output, a variable's field, or Swift's interpolation.
_PLAINLY_CODE = re.compile(
    rb"[~^v]?\d{1,3}\.\d{1,3}\.\d+(?:$|[(+-])|[a-z_]+(?:\.[a-z_]{3,})+[(\[]"
    rb"|`[a-z]+$|\$[a-z]{3,}\.[A-Za-z]+$|\\\(\w+\)$"
)
# The terms that put digits into the names of types and functions.
_TERM_WITH_DIGITS = re.compile(
    rb"(?i)oauth[12]|(?:u?int|float|utf-?|base|sha-?|aes-?|pkcs|crc|ecdsa|rsa)\d{1,4}|md5|pbkdf2|argon2"
    rb"|(?:ed|x|curve)25519|x509|x26[45]|secp\d{3}[kr]1|ipv[46]|i18n"
)
_NUMBERED_ESCAPE = re.compile(rb"\\u(?!00[0-7])[0-9a-fA-F]{4}")
_PATH = re.compile(rb"[~.]{0,2}/[\w.-]+/[a-z.]")
_CONSTANT = re.compile(rb"[A-Z]+(?:\d[A-Z]?)?(?:_[A-Z0-9]+)+|[A-Za-z_]{1,24}\d?(?:\.[a-z_]\w*)*\.[A-Za-z_]+")
# An interpolation, a call, an index, a rule such as "min:8", a rate such as "5/m", a class or a tag.
_EXPRESSION = re.compile(
    rb"""[#%]\{|\{[\w$!:.]*\}|\(.*\)|\[.*\]|\):?$|[{(\[,]$|^[({]|^\w{1,2}["']|^[a-z_]+[])]|</?[a-z]+>"""
    rb"|[a-z]{3}[|:/\\#]+[A-Za-z\d]|^\d+/[a-z]|(?:->|::|\.)[A-Za-z_]{3}|%[sd]|&\w+;|^[@&*$:][A-Za-z_]+\d?$"
)
_OF_SECRETS = re.compile(rb"(?i)pass|pwd|secret|token|key|auth")
_SNAKE_CASE = re.compile(rb"[a-z][a-z\d]*(?:_[a-z\d]+)+")
_UUID = re.compile(rb"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_CASE_CHANGE = re.compile(rb"[a-z][A-Z]|[A-Za-z][0-9]|[0-9][A-Za-z]")
_ONE_LONG_RUN = re.compile(rb"(?=.*[0-9])(?=.*[A-Za-z0-9]{16})[\w+/-]{20,}=*")
_CAMEL_CASE = re.compile(rb"[A-Z]+|[A-Z]{0,5}[a-z]{2,}+(?:[A-Z]{1,5}[a-z]{2,}+|Id|Of|To|By|In)*+[A-Z]{0,5}")
_SIGN_INSIDE = re.compile(rb"[]!#$%&()*<>?@^{|}~;[]")
_LONG_WORD = re.compile(rb"[A-Z]?[a-z]{4,}|[A-Z]{4,}")
_WRITTEN_BY_HAND = re.compile(
    rb"""[\s\\"'\x80-\xff]|a-z|0-9|://|[$#]\{@?\w[\w.]+[:}(]|\{\w*\}.*\{\w*\}|%s.*%s"""
)
_DIGIT, _NOT_ASCII = re.compile(rb"[0-9]"), re.compile(rb"[\xc0-\xff]")
_MIXED = re.compile(rb"(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])\S{8,}")
_WORD = re.compile(rb"[A-Z]?[a-z]{3,}|(?<![A-Za-z0-9])(?:[A-Z]?[a-z]{1,2}|[A-Z]+)(?![A-Za-z0-9])")
_UNSPEAKABLE = re.compile(rb"(?i)[^aeiouy]{6}")
_UP_TO_THREE_WORDS = re.compile(rb"[A-Za-z]{1,24}(?:[_.-][A-Za-z]{1,24}){0,2}\d{0,2}")
_PHRASE = re.compile(rb"[a-z]{3,12}(?:[ -][a-z]{3,12}){3,9}")
_OF_A_SENTENCE = re.compile(rb"\b(?:the|and|are|for|not|was|has|must|with|this|that|from|when|will|used?)\b")


class Finding(NamedTuple):
    value: bytes
    kind: str
    # What marked it, such as DB_PASSWORD.
    name: str = ""
    # Where it starts in its text, if it is a word. A word is masked there and nowhere else.
    word_at: int | None = None


def marked(value: bytes, kind: str, name: bytes, at: int) -> Finding:
    shown = re.sub(rb"[^\w.-]", b"", name[-80:]).strip(b".-").decode()
    return Finding(value, kind, shown, at if is_word(value) else None)


def secrets_among(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables whose values should be hunted everywhere."""
    found = {}
    for name, value in sorted(environment.items()):
        data = value.strip().encode(errors="replace")
        if kind_of_setting(name.encode(errors="replace"), data, "variable") and not is_word(data):
            found[name] = value
    return found


def may_name_a_secret(name: bytes) -> bool:
    return bool(_ANY_WORD.search(name) or _VAGUE_NAME.search(name))


def kind_of_setting(name: bytes, value: bytes, written: Written) -> str | None:
    """Returns the kind of secret that this value is, if its name and its looks both say that it is one."""
    name, value = name[-80:], value[:JUDGED]
    if not could_be_secret(value) or _NOT_A_CREDENTIAL.search(name) or _CONSTANT.fullmatch(value):
        return None
    if value.lower() == name.lower() or (_A_CURSOR.search(name) and not name.isupper()):
        return None
    if written != "variable" and len(value) < 40 and (_DUMMY.search(value) or _is_an_identifier(value)):
        return None
    kind = next((kind for kind, ending in _NAMES if ending.search(name)), None)
    if not kind:
        return _kind_by_a_hint(name, value, written)
    if looks_random(value) or (written != "bare" and looks_generated(value)):
        return kind
    if len(value) < 8 and (kind != "password" or value.isalpha()):
        return None
    return kind if _was_chosen(name, value, kind, written) else None


def _was_chosen(name: bytes, value: bytes, kind: str, written: Written) -> bool:
    """Tells whether a value that does not look generated is a secret that a person thought of."""
    if written != "variable" and (_EXPRESSION.search(value) or _OF_A_LABEL.search(name)):
        return False
    if is_a_passphrase(value):
        return kind != "token" and written != "bare"
    if b" " in value:
        return written == "variable" and not reads_as_words(value) and bool(_DIGIT.search(value))
    if (
        value.isalpha()
        and len(value) >= 12
        and not _CAMEL_CASE.fullmatch(value)
        and not reads_as_words(value)
    ):
        return written != "bare"
    if _DIGIT.search(value) and not is_word(value):
        return written != "bare" or not _SNAKE_CASE.fullmatch(value)
    # What is left is a word or two, which in a program or in capitals is nearly always a name or a label.
    if written == "variable":
        return (kind != "token" or not _CAMEL_CASE.fullmatch(value)) and not _is_a_label(value)
    if written != "config" or kind == "token" or _is_a_label(value):
        return False
    if _DIGIT.search(value):
        return True
    if _OF_SECRETS.search(value) or kind != "password":
        return value.isalpha() and value.islower() and len(value) >= 14
    return value.islower()


def _is_an_identifier(value: bytes) -> bool:
    """Tells a name such as Uint8Array, whose digits would make it look generated."""
    rest, terms = _TERM_WITH_DIGITS.subn(b"_", value)
    words = re.split(rb"[_-]+", rest.rstrip(b"0123456789"))
    return bool(terms) and all(map(_CAMEL_CASE.fullmatch, filter(None, words)))


def _is_a_label(value: bytes) -> bool:
    return bool(_TRANSLATED.search(value)) and not (value.islower() and len(value) >= 16)


def _kind_by_a_hint(name: bytes, value: bytes, written: Written) -> str | None:
    is_random = looks_random(value) and not _UUID.fullmatch(value)
    is_a_password = written == "variable" and _MIXED.fullmatch(value)
    if (is_random or is_a_password) and not _DESCRIBES.search(name):
        for kind, word in _WORD_INSIDE:
            if word.search(name):
                return kind
    return "api-key" if is_random and len(value) >= 20 and _VAGUE_NAME.search(name) else None


def could_be_secret(value: bytes) -> bool:
    """Rules out examples, well-known defaults, references, and text in another script."""
    # Java's translations, and many in JSON, write each such letter by its number.
    value = _NUMBERED_ESCAPE.sub("é".encode(), value) if b"\\u" in value else value
    foreign = len(_NOT_ASCII.findall(value))
    return (
        len(value) >= SHORTEST_SECRET
        and len(set(value)) > 3
        and not _PLAINLY_CODE.match(value)
        and value.lower() not in _DEFAULTS
        and not (foreign and (foreign * 6 > len(value) or b" " in value or not _DIGIT.search(value)))
        and not (len(value) < 48 and _EXAMPLE.search(value))
        and not (_REFERENCE.match(value) and not looks_generated(value))
        and not (_PATH.match(value) and (b"." in value or not looks_random(value)))
    )


def is_a_name(value: bytes) -> bool:
    """Tells whether it is a constant's name, or stands in a manual for the secret that belongs there."""
    is_about_secrets = _OF_SECRETS.search(value) and not _DIGIT.search(value) and reads_as_words(value)
    return bool(_CONSTANT.fullmatch(value) or is_about_secrets or value.startswith((b"#{", b"%{", b"{$")))


def is_word(value: bytes) -> bool:
    """Tells whether a value could as well be a name in the project, or a word of a sentence."""
    return bool(_UP_TO_THREE_WORDS.fullmatch(value)) and reads_as_words(value.rstrip(b"0123456789"))


def reads_as_words(value: bytes) -> bool:
    words = [word for word in _WORD.findall(value[:JUDGED]) if not _UNSPEAKABLE.search(word)]
    return sum(map(len, words)) >= 0.75 * len(value[:JUDGED].translate(None, b"_.-/ "))


def is_a_passphrase(value: bytes) -> bool:
    """Tells whether it is four or more words that make no sentence."""
    if _OF_A_SENTENCE.search(value) or _OF_SECRETS.search(value) or _TRANSLATED.search(value):
        return False
    return bool(_PHRASE.fullmatch(value))


def looks_random(value: bytes) -> bool:
    """Tells whether a value changes often between small letters, capitals and digits."""
    if len(value) < 12 or b" " in value:
        return False
    # Chance gives many a long value few changes, and then it has no words either.
    is_wordless = _ONE_LONG_RUN.fullmatch(value) and not (reads_as_words(value) or _OF_SECRETS.search(value))
    letters_a_change = 8 if is_wordless else 4
    return len(_CASE_CHANGE.findall(value)) * letters_a_change >= len(value)


def looks_generated(value: bytes) -> bool:
    """Tells a password manager's signs, which are all through a value, from code, which has words."""
    return bool(
        len(value) >= 12
        and _SIGN_INSIDE.search(value, 2, len(value) - 2)
        and not _WRITTEN_BY_HAND.search(value)
        and sum(map(len, _LONG_WORD.findall(value))) * 2 < len(value)
    )
