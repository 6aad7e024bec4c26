"""A history as the planner sees it: each message's facts and price, and where it may be parted."""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from itertools import accumulate
from typing import NamedTuple, Protocol, TypeVar

from fairlead.budget.prices import Price
from fairlead.sanitizers.model.message import Has, Message

T = TypeVar("T")

_NOT_AWAITED = 0
# In a `Leaf`, the whole message, which is lost only if it is dropped.
WHOLE = -1


class Leaf(NamedTuple):
    """Names one part of a history: its message's place, and its index among the leaves there."""

    place: int
    leaf: int


class Lookups(Protocol):
    """How the planner gets the few things that prices don't tell."""

    def remember(self, name: Hashable, work: Callable[..., T], messages: Sequence[Message]) -> T:
        """Returns what the work makes of these messages, which may depend only on them and on `name`."""

    def ref_of(self, messages: list[Message]) -> str:
        """Returns the ref under which these are kept, if they are dropped together."""


class History:
    """A message's index here is its place."""

    def __init__(self, messages: list[Message], prices: list[Price], lookups: Lookups) -> None:
        self.messages, self.prices, self._lookups = messages, prices, lookups
        # For each point between messages, both ends included: whether it parts a call from its result.
        self.waits = _awaits_a_result(messages)

    def with_prices(self, prices: list[Price]) -> "History":
        other = copy(self)
        other.prices = prices
        return other

    def remember(self, name: Hashable, work: Callable[..., T], *places: int) -> T:
        return self._lookups.remember(name, work, [self.messages[place] for place in places])

    def ref_of(self, places: Sequence[int]) -> str:
        return self._lookups.ref_of([self.messages[place] for place in places])

    def ends_a_request(self, end: int) -> bool:
        messages = self.messages
        return end == len(messages) or (
            messages[end].role == "assistant"
            and messages[end - 1].role != "assistant"
            and not self.waits[end]
        )

    def starts_a_turn(self, place: int) -> bool:
        """A turn never starts at results, at attachments that were moved out of them, or at our notes."""
        brings = self.prices[place].input
        if self.waits[place] or self.messages[place].facts.result_ids:
            return False
        if brings == "attachments":
            return not (place and self.messages[place - 1].facts.result_ids)
        return brings == "words"

    def is_system(self, place: int) -> bool:
        return self.messages[place].role == "system" or self.prices[place].input == "system"


def _awaits_a_result(messages: list[Message]) -> list[int]:
    asked: dict[str, int] = {}
    # Items that we don't read, such as references: one may be the call of a result that has no other.
    unread: list[int] = []
    changes = [0] * (len(messages) + 1)
    for index, message in enumerate(messages, 1):
        facts = message.facts
        for id in facts.call_ids:
            # An async call's result may be hours away, and no cut could shorten all that lies between.
            # If the call is cut, its result is kept as text.
            asked[id] = _NOT_AWAITED if id in facts.async_ids else index
        if facts.kinds & Has.UNREAD_ITEM and facts.role == "assistant":
            unread.append(index)
        # A result with no id goes by position, so nothing stands between it and its call.
        for id in filter(None, facts.result_ids):
            start = asked[id] if id in asked else unread.pop() if unread else _NOT_AWAITED
            asked[id] = _NOT_AWAITED
            if start != _NOT_AWAITED:
                changes[start] += 1
                changes[index] -= 1
    return list(accumulate(changes))
