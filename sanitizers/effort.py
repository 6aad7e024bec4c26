"""How quick work on the event loop hands over to a thread, and slow work makes way for the loop."""

from collections.abc import Callable
from contextvars import ContextVar

# Every request takes some work for each message and part, even for those seen before.
QUICK_ITEMS = 5000


class WouldBlock(BaseException):
    """Slow work is needed. Not an Exception, so that it is never taken for a rule's failure."""


on_giving_way: ContextVar[Callable[[], None] | None] = ContextVar("on_giving_way", default=None)


def give_way() -> None:
    """Long work calls this between its steps. It does nothing unless the proxy runs the work in a thread."""
    if wait := on_giving_way.get():
        wait()
