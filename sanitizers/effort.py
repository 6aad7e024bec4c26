"""How quick work on the event loop hands over to a thread."""


class WouldBlock(BaseException):
    """Slow work is needed. Not an Exception, so that it is never taken for a rule's failure."""
