import json
from dataclasses import dataclass, field, replace

import pytest

from fairlead.proxy.policy import Policy, Target
from fairlead.proxy.records.record import Attempt, RequestRecord
from fairlead.proxy.recovery.lessons import LessonBook
from fairlead.proxy.recovery.mender import Mender, Refusal
from tests import standin


@dataclass
class Exchange:
    record: RequestRecord
    sent: list = field(default_factory=list)
    # What the model saw, or None if the agent got an error.
    seen: object = None

    @property
    def refusals(self):
        return len(self.sent) - (self.seen is not None)


@dataclass
class Line:
    """A proxy's memory and a provider, with no sockets between them."""

    quirks: standin.Quirks = field(default_factory=standin.Quirks)
    policy: Policy = field(default_factory=Policy)
    lessons: LessonBook = field(default_factory=LessonBook)

    def set(self, **quirks):
        self.quirks = replace(self.quirks, **quirks)

    async def send(
        self, wire, *history, caller="ann", route="default", headers=None, counting=False, **fields
    ):
        body = wire.request(*history, **fields)
        target = Target(wire.name, model=body.get("model", wire.model), counting=counting)
        exchange = Exchange(RequestRecord(request_id="r", time=0, method="POST", path="/"))
        mender = Mender(
            json.dumps(body).encode(),
            target,
            self.policy,
            route,
            caller,
            headers or {},
            self.lessons,
            exchange.record,
        )
        raw = await mender.first()
        while raw is not None:
            exchange.sent.append(raw)
            exchange.record.attempts.append(Attempt())
            try:
                exchange.seen = standin.check(wire.name, raw, self.quirks, model=target.model)
            except standin.Refusal as refusal:
                raw = await mender.after(
                    Refusal(refusal.status, json.dumps(refusal.payload(wire.name)).encode())
                )
            else:
                mender.accepted()
                break
        assert not [note for note in exchange.record.notes if "failed" in note]
        return exchange


@pytest.fixture
def line():
    return Line()
