"""One conversation's requests, with the points where it was cut."""

from typing import NamedTuple

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.requests import newest
from fairlead.proxy.audit.stored import ListedRecord

PAGE_SIZE = 500
# The estimate of what is already cut can drift a little while the cut stays where it is.
_DRIFT = 0.02


class ConversationPage(NamedTuple):
    # The newest come first.
    records: list[ListedRecord]
    cursor: str | None
    # The ids of the requests from which more was cut than from the one before.
    cuts: set[str]


def conversation_page(database: Database, filters: Filters, before: str | None) -> ConversationPage:
    page = newest(database, filters, PAGE_SIZE, before)
    earlier = newest(database, filters, 1, page.cursor).records if page.cursor else []
    cut_so_far = {record.caller: record.tokens_over for record in earlier}
    cuts = set()
    for record in reversed(page.records):
        if record.ladder and record.answered:
            last = cut_so_far.get(record.caller)
            if last is None or record.tokens_over - last > record.ladder.tokens_after * _DRIFT:
                cuts.add(record.request_id)
            cut_so_far[record.caller] = record.tokens_over
    return ConversationPage(*page, cuts)
