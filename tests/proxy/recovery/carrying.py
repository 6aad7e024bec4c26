"""Carries a request through repair and recovery with no sockets."""

from fairlead.proxy.engine.library import default_engine
from fairlead.proxy.engine.placement import Placement
from fairlead.proxy.lessons.outgoing import Outgoing
from fairlead.proxy.policy import Target
from fairlead.proxy.records.record import Attempt, RequestRecord
from fairlead.proxy.recovery.drivers import recover

OWN = {
    "anthropic": "anthropic",
    "chat": "openai",
    "responses": "openai",
    "gemini": "gemini",
    "bedrock": "bedrock",
}


class Here(Placement):
    """Runs all work in this process, which is quicker than a worker for every test."""

    async def run(self, pipeline, task, in_a_worker=None):
        return task(pipeline)


def target_of(dialect, model, known=True, counting=False):
    """At the dialect's own provider if `known`, and else at a host that no table was written for."""
    return Target(dialect, OWN[dialect] if known else None, model, counting, vouched=known)


async def carry(raw, target, policy, book, answer, caller="ann", route="default", headers=None):
    """`answer` gives a body's refusal, or None. Returns the record, and whether the last reply counts."""
    record = RequestRecord(request_id="r", time=0, method="POST", path="/", caller=caller, route=route)

    async def send(body, is_probe=False):
        record.attempts.append(Attempt())
        return answer(body)

    pipeline = default_engine().pipeline(raw, target.dialect, caller)
    outgoing = Outgoing(Here(default_engine()), pipeline, target, policy, headers or {}, record)
    outgoing.note_sending(version := await outgoing.read(book))
    if refusal := await send(version.body):
        return record, await recover(outgoing, version, refusal, send)
    outgoing.note_accepted(version)
    return record, True
