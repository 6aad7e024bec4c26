"""Where `recall` finds originals: in the store on this machine, or at a gateway."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Protocol
from urllib import request
from urllib.parse import quote

import msgspec

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.salt import shared_salt
from fairlead.proxy.audit.reading.cuts import Conversation, conversations_that_lost, with_later_turns
from fairlead.proxy.audit.reading.originals import read_original
from fairlead.proxy.mcp import READER, RECALL_PATH
from fairlead.proxy.mcp.protocol import ToolError
from fairlead.proxy.mcp.search import NEEDS_A_REF, Matches, search
from fairlead.proxy.mcp.ticket import Ticket
from fairlead.proxy.records.caller import ANONYMOUS, Fingerprints

_MAY_HAVE_EXPIRED = "It may have expired."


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
        def callers() -> list[str]:
            return list({caller for caller, _ in ticket.conversations()})

        def among() -> list[Conversation]:
            return [Conversation(*row) for row in ticket.conversations()]

        why = "for this run. Check the ref, or call recall with a query."
        return cls(Database(*ticket.store()), callers, why, among)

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
