"""One look at a page or at the API, and all that its viewer may find."""

from dataclasses import replace
from urllib.parse import urlencode

from aiohttp import web

from fairlead.proxy.audit.access import Viewer
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import Filters, checked_filters, conversation_id
from fairlead.proxy.audit.reading.originals import StoredOriginal, read_original
from fairlead.proxy.audit.reading.sent import Sent
from fairlead.proxy.audit.stored import FullRecord
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.settings import Settings


class NotFound(Exception):
    """Also what a viewer is told about another caller's record."""


class Visit:
    # Counting a million requests would take longer than all else on a page.
    most_counted = 10_000

    def __init__(
        self, database: Database, settings: Settings, request: web.Request, is_a_proxy: bool
    ) -> None:
        """`is_a_proxy` is false where a command serves the pages alone."""
        self.database, self.settings, self.request, self.is_a_proxy = database, settings, request, is_a_proxy
        self.path, self.query = request.match_info["rest"], dict(request.query)
        scheme = "https" if request.headers.get("X-Forwarded-Proto") == "https" else request.scheme
        self.origin = f"{scheme}://{request.host}"
        # Where to come back to after logging in.
        query = urlencode([pair for pair in request.query.items() if pair[0] != "token"], errors="replace")
        self.here = request.rel_url.raw_path + (f"?{query}" if query else "")
        # None until someone has logged in.
        self.viewer: Viewer | None = None
        self.in_session = self.login_refused = False

    @property
    def reader(self) -> Viewer:
        """The viewer, where there must be one."""
        if self.viewer is None:
            raise PermissionError
        return self.viewer

    @property
    def readable_by(self) -> Viewer | None:
        return None if self.reader.sees_all else self.reader

    @property
    def caller(self) -> str | None:
        return self.query.get("caller", "").strip() or self.reader.caller

    @property
    def team(self) -> str | None:
        return self.query.get("team", "").strip() or None

    def check_scope(self) -> None:
        """Refuses a query that asks for a caller or a team that the viewer may not read."""
        own, teams = self.reader.caller, self.reader.teams
        if own and self.caller != own:
            raise NotFound(f"you may see only the records of {own}")
        if self.readable_by and teams and self.team not in (None, *teams):
            raise NotFound(f"you may see only the records of {', '.join(teams)}")

    def number(self, name: str, default: int, most: int) -> int:
        text = self.query.get(name) or str(default)
        if not (text.isascii() and text.isdigit() and len(text) < 10 and 1 <= int(text) <= most):
            raise UserError(f"{name} must be a whole number from 1 to {most}")
        return int(text)

    def filters(self) -> Filters:
        """Returns the query's filters, checked and bound to what the viewer may see."""
        return checked_filters(
            self.database, self.settings, self.query | {"caller": self.caller}, self.readable_by
        )

    def find_requests(self, limit: int) -> tuple[requests.Page, int]:
        """Returns a page of requests, and how many match, up to one more than `most_counted`."""
        filters, before = self.filters(), self.query.get("before")
        page = requests.newest(self.database, filters, limit, before)
        if page.cursor or before:
            return page, requests.count(self.database, filters, self.most_counted + 1)
        return page, len(page.records)

    def find_request(self, request_id: str, with_changes: bool = False) -> FullRecord:
        record = requests.one(self.database, request_id, self.caller, self.readable_by, with_changes)
        if record is None:
            raise NotFound(
                "there is no such request. A record appears about a second after its reply has ended"
            )
        return record

    def sent(self, record: FullRecord) -> Sent:
        return Sent(self.database, record, self.reader.name)

    def find_piece(self, record: FullRecord, name: str) -> bytes:
        if not (found := self.sent(record).pieces([name])):
            raise NotFound("this part of the sent body was never kept, has expired or was purged")
        return found[name]

    def find_conversation(self, name: str) -> tuple[requests.Page, set[str]]:
        """Returns a page of its requests, and those with a new cut. `name` is the start of its id."""
        filters = Filters.parse({"caller": self.caller, "team": self.team, "conversation": name})
        filters = replace(filters, readable_by=self.readable_by)
        if whole_id := filters.conversation and conversation_id(self.database, filters):
            filters = replace(filters, conversation=whole_id)
            page, cuts = requests.conversation_page(self.database, filters, self.query.get("before"))
            if page.records:
                return page, cuts
        raise NotFound("there is no such conversation")

    def find_original(self, ref: str) -> StoredOriginal:
        found = read_original(
            self.database, ref, caller=self.caller, readable_by=self.readable_by, reader=self.reader.name
        )
        if found is None:
            raise NotFound("there is no such original: it was never kept, has expired or was purged")
        return found
