"""One call of `recall`: a page of an original, or the passages that match a query."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

from fairlead.proxy.audit.db.database import StoreError
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.mcp.originals import Originals
from fairlead.proxy.mcp.pages import page_of
from fairlead.proxy.mcp.protocol import Block, ToolError, text_block
from fairlead.proxy.mcp.search import MAX_QUERY_CHARS, Matches
from fairlead.sanitizers.model.changes import REF_LENGTH
from fairlead.sanitizers.model.notes import fenced

T = TypeVar("T")

_REF = re.compile(rf"(?:^|\bref\W+)([0-9a-f]{{{REF_LENGTH},64}})\W*$")
# A cut reaches the store about half a second after the reply that may ask for it. These are the seconds
# between tries, of which the first is that half second.
PAUSES = (0.6, 0.4, 0.8, 1.2)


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
