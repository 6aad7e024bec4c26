import json
import re
import sqlite3
import zlib
from contextlib import closing, suppress
from dataclasses import replace

from fairlead.proxy import repair
from fairlead.sanitizers.model.notes import ABOUT_PLACEHOLDERS
from tests.made_up import MadeUp

_made = MadeUp(1)
TOKEN, PASSWORD = _made.github(), _made.password()
ENV = f"DEBUG=1\nGITHUB_TOKEN={TOKEN}\nDB_PASSWORD={PASSWORD}\n"
NOTE = f"\n\n{ABOUT_PLACEHOLDERS}"
KEY = "a key that is long enough"


def placeholders(text):
    return list(dict.fromkeys(re.findall(r"FLSECRET_[a-z0-9-]+_[0-9a-f]{16}", text)))


def masked(body, dialect="anthropic", **more):
    """The result, less the note on placeholders."""
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    result = repair(raw, dialect, **{"secrets": "mask", "secrets_key": KEY, "mode": "report"} | more)
    changes = tuple(change for change in result.changes if change.rule != "secret-note")
    return replace(result, body=result.body.replace(json.dumps(NOTE)[1:-1].encode(), b""), changes=changes)


def maskings(changes):
    return [change for change in changes if change.rule == "secret"]


def reading_env(wire, *more, **fields):
    return wire.request(wire.user("Look at the settings."), wire.exchange("c1", ENV), *more, **fields)


def all_that_is_kept(folder):
    """Every file's bytes, and every value in the database, decompressed if it can be."""
    from fairlead.proxy.compression import zstd

    kept = [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
    for file in folder.rglob("*"):
        if file.is_file() and file.read_bytes().startswith(b"SQLite format"):
            with closing(sqlite3.connect(file)) as database:
                for (table,) in database.execute(
                    "select name from sqlite_master where type = 'table'"
                ).fetchall():
                    kept += [
                        value
                        for row in database.execute(f"select * from {table}")
                        for value in row
                        if isinstance(value, bytes)
                    ]
    for value in list(kept):
        for decompress in (zlib.decompress, zstd.decompress):
            with suppress(zlib.error, zstd.ZstdError):
                kept.append(decompress(value))
    return b"\n".join(kept).decode(errors="replace")
