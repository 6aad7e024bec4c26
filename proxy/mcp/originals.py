"""Where `recall` finds originals: in the store on this machine, or at a gateway."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import httpx2
from mcp.server.mcpserver.exceptions import ToolError

from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.db.salt import shared_salt
from fairlead.proxy.audit.reading.originals import read_original
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.mcp.endpoint import PATH
from fairlead.proxy.records.caller import ANONYMOUS, Fingerprints
from fairlead.sanitizers.changes import REF_LENGTH

_REF = re.compile(rf"(?:^|\bref\W+)([0-9a-f]{{{REF_LENGTH},64}})\W*$")


class Originals(Protocol):
    @property
    def whose(self) -> str:
        """For a message: the requests that are searched."""

    def fetch(self, ref: str) -> bytes | None:
        """The original's JSON. Raises ToolError."""


def parse_ref(text: str) -> str:
    """Models also pass the word "ref", or the whole note."""
    if found := _REF.search(text.strip().lower()):
        return found[1]
    raise ToolError("A ref is the 12 hexadecimal digits after 'ref' in a [fairlead: ...] note.")


@dataclass(frozen=True)
class LocalOriginals:
    database: Database
    fingerprints: Fingerprints
    credentials: Sequence[str] = field(repr=False)
    # If given, these replace the credentials. None stands for every caller.
    callers: Sequence[str | None]

    @property
    def whose(self) -> str:
        if self.callers:
            return "any caller" if None in self.callers else "this caller"
        if self.credentials:
            return "the API keys that `fairlead mcp` was given"
        return "requests without a key (`fairlead mcp` was given no FAIRLEAD_KEY)"

    def fetch(self, ref: str) -> bytes | None:
        try:
            for caller in self.callers or self._own_callers():
                if found := read_original(self.database, ref, caller=caller, reader="mcp"):
                    return found.body
        except (StoreError, UserError) as error:
            raise ToolError(str(error)) from None
        return None

    def _own_callers(self) -> list[str]:
        self.fingerprints.adopt(shared_salt(self.database, self.fingerprints.salt))
        return [self.fingerprints.of(credential) for credential in self.credentials] or [ANONYMOUS]


@dataclass(frozen=True)
class GatewayOriginals:
    url: str
    key: str = field(repr=False)
    whose = "this key"

    def fetch(self, ref: str) -> bytes | None:
        # No redirect is followed, so the key goes nowhere else.
        headers = {"authorization": f"Bearer {self.key}"}
        try:
            reply = httpx2.get(f"{self.url.rstrip('/')}{PATH}/{ref}", headers=headers, timeout=30)
        except httpx2.HTTPError as error:
            raise ToolError(
                f"The gateway at {self.url} cannot be reached ({type(error).__name__})."
            ) from None
        if reply.status_code == 200:
            return reply.content
        if reply.status_code == 404 and "not_kept" in reply.text:
            return None
        raise ToolError(f"The gateway at {self.url} answered {reply.status_code}: {reply.text[:300]}")
