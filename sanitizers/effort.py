"""How quick work on the event loop hands over to a thread."""

# Every request takes some work for each message and part, even for those seen before.
QUICK_ITEMS = 5000


class WouldBlock(BaseException):
    """Slow work is needed. Not an Exception, so that it is never taken for a rule's failure."""
