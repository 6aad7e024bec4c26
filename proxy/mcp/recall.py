"""One call of `recall`, and where it finds originals: in the store on this machine, or at a gateway."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from typing import Protocol, TypeVar
from urllib import request
from urllib.parse import quote

import msgspec

from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.lessons import shared_salt
from fairlead.proxy.audit.reading.originals import (
    Conversation,
    conversations_that_lost,
    read_original,
    with_later_turns,
)
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.mcp import READER, RECALL_PATH, Ticket
from fairlead.proxy.mcp.pages import page_of
from fairlead.proxy.mcp.protocol import Block, ToolError, text_block
from fairlead.proxy.mcp.search import MAX_QUERY_CHARS, NEEDS_A_REF, Matches, search
from fairlead.proxy.records.caller import ANONYMOUS, Fingerprints
from fairlead.sanitizers.model.changes import REF_LENGTH
from fairlead.sanitizers.model.notes import fenced

T = TypeVar("T")

_MAY_HAVE_EXPIRED = "It may have expired."
_REF = re.compile(rf"(?:^|\bref\W+)([0-9a-f]{{{REF_LENGTH},64}})\W*$")
# A cut reaches the store about half a second after the reply that may ask for it. These are the seconds
# between tries, of which the first is that half second.
PAUSES = (0.6, 0.4, 0.8, 1.2)


class Originals(Protocol):
    """Its methods raise ToolError, UserError or StoreError, with words for the model."""

    @property
    def why_missing(self) -> str:
        """The end of a sentence that starts with "Nothing is kept": where we looked, and the likely cause."""

    def fetch(self, ref: str) -> bytes | None:
        """Returns the original's JSON. Dropped turns come with all that were dropped after them."""

    def search(self, query: str, ref: str) -> Matches | None:
        """Searches the conversation that asks, which the ref must prove unless no other could be asking."""


@dataclass(frozen=True)
class LocalOriginals:
    database: Database
    # Whose originals may be read. None stands for every caller.
    callers: Callable[[], Sequence[str | None]]
    why_missing: str
    # The conversations that could be asking, where those are known.
    among: Callable[[], list[Conversation] | None] = lambda: None

    @classmethod
    def of_caller(cls, database: Database, caller: str | None) -> "LocalOriginals":
        return cls(
            database, lambda: [caller], f"for {'this' if caller else 'any'} caller. {_MAY_HAVE_EXPIRED}"
        )

    @classmethod
    def of_keys(cls, database: Database, fingerprints: Fingerprints, keys: Sequence[str]) -> "LocalOriginals":
        def callers() -> list[str]:
            fingerprints.adopt(shared_salt(database, fingerprints.salt))
            return [fingerprints.of(key) for key in keys] or [ANONYMOUS]

        cause = (
            f"for the keys in the environment of `fairlead mcp`. {_MAY_HAVE_EXPIRED} If the agent uses"
            " a login or another key, the user must"
            if keys
            else "for requests without a key. `fairlead mcp` has no key in its environment, so it cannot tell"
            " which requests are this agent's. The user must"
        )
        return cls(database, callers, f"{cause} start it with --any-caller, or set FAIRLEAD_KEY for it.")

    @classmethod
    def of_run(cls, ticket: Ticket) -> "LocalOriginals":
        def among() -> list[Conversation]:
            return [Conversation(*row) for row in ticket.rows()[1:]]

        data_dir, url = ticket.rows()[0]
        why = "for this run. Check the ref, or call recall with a query."
        return cls(Database(Path(data_dir), url), lambda: list({caller for caller, _ in among()}), why, among)

    def fetch(self, ref: str) -> bytes | None:
        for caller in self.callers():
            if found := read_original(self.database, ref, caller=caller, reader=READER):
                lost_it = conversations_that_lost(self.database, [found.caller], found.hash)
                ours = lost_it.intersection(self.among() or ())
                return with_later_turns(self.database, found, READER, ours.pop() if len(ours) == 1 else None)
        return None

    def search(self, query: str, ref: str) -> Matches | None:
        return search(self.database, self.callers(), query, ref, self.among())


@dataclass(frozen=True)
class GatewayOriginals:
    url: str
    key: str = field(repr=False)
    why_missing = f"for this key. {_MAY_HAVE_EXPIRED}"

    def fetch(self, ref: str) -> bytes | None:
        return self._ask(f"/{quote(ref)}?later_turns=true")

    def search(self, query: str, ref: str) -> Matches | None:
        if not ref:
            raise ToolError(NEEDS_A_REF)
        answer = self._ask("", msgspec.json.encode({"query": query, "ref": ref}))
        return None if answer is None else msgspec.json.decode(answer, type=Matches)

    def _ask(self, path: str, body: bytes | None = None) -> bytes | None:
        headers = {
            "authorization": f"Bearer {self.key}",
            "content-type": "application/json",
            "user-agent": "fairlead",
        }
        # With no handler for redirects, the key goes nowhere else.
        opener = request.OpenerDirector()
        for handler in (
            request.ProxyHandler,
            request.HTTPHandler,
            request.HTTPSHandler,
            request.UnknownHandler,
        ):
            opener.add_handler(handler())
        try:
            url = f"{self.url.rstrip('/')}{RECALL_PATH}{path}"
            with opener.open(request.Request(url, body, headers), timeout=30) as reply:
                status, content = reply.status, bytes(reply.read())
        except (OSError, HTTPException, ValueError) as error:
            raise ToolError(
                f"The gateway at {self.url} cannot be reached ({type(error).__name__})."
            ) from None
        if status == 200:
            return content
        if status == 404 and b"not_kept" in content:
            return None
        raise ToolError(
            f"The gateway at {self.url} answered {status}: {content[:300].decode(errors='replace')}"
        )


def recall(originals: Originals, ref: str, query: str, page: int) -> list[Block]:
    query = query.strip()
    ref = _parse_ref(ref) if ref.strip() or not query else ""
    if len(query) > MAX_QUERY_CHARS:
        raise ToolError(f"A query has at most {MAX_QUERY_CHARS} characters.")
    try:
        if not query:
            if original := originals.fetch(ref) or _patiently(lambda: originals.fetch(ref)):
                return page_of(original, ref, page)
        # Even the first try waits, or older matches would hide those of the newest cut.
        elif (matches := _patiently(lambda: originals.search(query, ref))) is not None:
            return [text_block(_listing(matches))]
    except (StoreError, UserError) as error:
        raise ToolError(str(error)) from None
    where = f"under {ref} " if ref else ""
    raise ToolError(f"Nothing is kept {where}{originals.why_missing}")


def _listing(matches: Matches) -> str:
    lines = [
        "The best matches in what was removed. Call recall with a ref and a page to read on."
        if matches.passages
        else "Nothing that was removed from this conversation holds any of these words."
    ]
    for passage in matches.passages:
        source = f"{passage.source}; " if passage.source else ""
        lines.append(fenced(f"{source}page {passage.page} of ref {passage.ref}", passage.text))
    if matches.unsearched:
        lines.append(f"The {matches.unsearched} oldest originals were not searched, since there is too much.")
    return "\n\n".join(lines)


def _parse_ref(text: str) -> str:
    """Models also pass the word "ref", or the whole note."""
    if found := _REF.search(text.strip().lower()):
        return found[1]
    raise ToolError(
        "Give a query, or a ref: the 12 hexadecimal digits after 'ref' in a [fairlead: ...] note."
    )


def _patiently(look: Callable[[], T | None]) -> T | None:
    for pause in PAUSES:
        time.sleep(pause)
        if found := look():
            break
    return found
