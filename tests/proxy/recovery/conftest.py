import json
from dataclasses import dataclass, field, replace

import pytest

from fairlead.proxy.lessons.book import LessonBook
from fairlead.proxy.policy import Policy
from fairlead.proxy.recovery.refusal import Refusal
from tests import standin
from tests.proxy.recovery.carrying import carry, target_of


@dataclass
class Exchange:
    record: object = None
    sent: list = field(default_factory=list)
    # What the model saw, or None if the agent got an error.
    seen: object = None
    accepted: int = 0

    @property
    def refusals(self):
        return len(self.sent) - self.accepted


@dataclass
class Line:
    """A proxy's memory and a provider, with no sockets between them."""

    quirks: standin.Quirks = field(default_factory=standin.Quirks)
    policy: Policy = field(default_factory=Policy)
    lessons: LessonBook = field(default_factory=LessonBook)
    # Whether the host is the API's own provider.
    known: bool = True

    def set(self, **quirks):
        self.quirks = replace(self.quirks, **quirks)

    async def send(
        self, wire, *history, caller="ann", route="default", headers=None, counting=False, **fields
    ):
        body = wire.request(*history, **fields)
        target = target_of(wire.name, body.get("model", wire.model), self.known, counting)
        exchange = Exchange()

        def answer(raw):
            exchange.sent.append(raw)
            try:
                exchange.seen = standin.check(wire.name, raw, self.quirks, model=target.model)
            except standin.Refusal as refusal:
                exchange.seen = None
                return Refusal(refusal.status, json.dumps(refusal.payload(wire.name)).encode())
            exchange.accepted += 1
            return None

        raw = json.dumps(body).encode()
        exchange.record, relayed = await carry(
            raw, target, self.policy, self.lessons, answer, caller, route, headers
        )
        exchange.seen = exchange.seen if relayed else None
        assert not [note for note in exchange.record.notes if "failed" in note]
        return exchange


@pytest.fixture
def line(monkeypatch):
    monkeypatch.setattr("fairlead.proxy.recovery.drivers.BUSY_PAUSE_SECONDS", 0)
    return Line()
