"""The two ways to run a search: by sending its versions, and as `report` mode's rehearsal."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from fairlead.proxy.lessons.outgoing import Outgoing, Version
from fairlead.proxy.lessons.remedy import Budget, DropBlocks, Unedited
from fairlead.proxy.records.record import EDIT_REFUSED, OVERFLOW_PASSED, Rehearsal
from fairlead.proxy.recovery.diagnosis import DOUBTFUL_STATUSES, EVERY_TOPIC, Diagnosis
from fairlead.proxy.recovery.probes import Probes
from fairlead.proxy.recovery.refusal import Refusal
from fairlead.proxy.recovery.search import search
from fairlead.proxy.recovery.trials import MAX_SENDS, Build, Progress, Search, Send, Trials
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.api import LEAST_OUTPUT

# It sends a body, which may be a probe, and gives the provider's refusal, or None if the provider took it.
Transport = Callable[[bytes, bool], Awaitable[Refusal | None]]

BUSY_PAUSE_SECONDS = 0.2


async def recover(
    outgoing: Outgoing, sent: Version, refusal: Refusal, transport: Transport, credentials: Sequence[str] = ()
) -> bool:
    """Returns True if the newest reply is the one to relay, and False if the first error is."""
    runner = _SearchRunner(outgoing, transport, credentials)
    fault = await runner.examine(sent, refusal)
    if not fault.topics:
        return False
    if outgoing.policy.mode == "report":
        await _rehearse(outgoing, sent, refusal, fault)
        return False
    if "overflow" in fault.topics:
        outgoing.record.attempts[-1].refusal = (
            "too_large" if fault.size and fault.size.in_bytes else "overflow"
        )
        passes = _would_summarise(outgoing, refusal) and outgoing.lessons.show_overflow()
        if passes or outgoing.policy.on_overflow == "pass":
            outgoing.record.notes.append(OVERFLOW_PASSED)
            return False
        # Another replica may know the limit by now, and the prompt cache holds only if all agree.
        await outgoing.lessons.refresh()
    probes = Probes(sent.body, APIS[outgoing.target.dialect])
    if probes.has_effects and fault.may_have_begun:
        return False
    return await runner.run(sent, fault, probes)


class _SearchRunner:
    """Sends what a search asks for, and keeps the record of it."""

    def __init__(self, outgoing: Outgoing, transport: Transport, credentials: Sequence[str]) -> None:
        self._outgoing, self._transport, self._credentials = outgoing, transport, credentials
        # The keys that a probe added, and that the host turned out not to know.
        self._unknown_keys: set[str] = set()

    async def examine(self, version: Version, refusal: Refusal, is_probe: bool = False) -> Diagnosis:
        outgoing = self._outgoing
        task = partial(
            Diagnosis,
            refusal=refusal,
            profile=version.plan.profile,
            cost=version.outcome.cost,
            max_output=LEAST_OUTPUT if is_probe else outgoing.summary.max_output,
            credentials=self._credentials,
        )
        fault = await outgoing.inspect(version, task)
        outgoing.record.attempts[-1].message = fault.message
        return fault

    async def run(self, first: Version, fault: Diagnosis, probes: Probes) -> bool:
        outgoing, searches = self._outgoing, self._outgoing.lessons.book.searches
        key = outgoing.lessons.scope, first.digest, fault.status
        progress = searches.get(key) or Progress()
        trials = Trials(outgoing, first, fault, progress, probes.are_possible)
        steps, answer = search(trials), None
        while send := await _next_send(steps, answer, outgoing):
            try:
                answer = await self._send(send, trials)
            finally:
                searches[key] = progress
            if answer is None and not send.is_probe:
                searches.pop(key, None)
                if send.version.body == first.body:
                    outgoing.lessons.note_erratic(fault.wording)
                _learn(outgoing, send)
                return True
            if answer and answer.may_have_begun and probes.has_effects and not send.is_probe:
                return True
        return trials.is_in_trouble

    async def _send(self, send: Send, trials: Trials) -> Diagnosis | None:
        outgoing, version, body = self._outgoing, send.version, send.version.body
        if trials.newest and trials.newest.is_servers and send.code in ("resend", "control"):
            await asyncio.sleep(BUSY_PAUSE_SECONDS)
        attempt = outgoing.record.attempts[-1]
        attempt.refusal = attempt.refusal or (send.code if attempt.message is not None else None)
        attempt.lessons = [str(remedy) for remedy in version.remedies if remedy not in trials.base.remedies]
        outgoing.note_sending(version)
        api = APIS[outgoing.target.dialect]
        if send.code == "ping":
            body = Probes(body, api).ping(trials.progress.pings, self._unknown_keys)
        elif send.is_probe:
            body = Probes(body, api).inert(self._unknown_keys)
        if (refusal := await self._transport(body, send.is_probe)) is None:
            return None
        answer = await self.examine(version, refusal, send.is_probe)
        named = {key for *_, key in (*api.output_keys, ["store"]) if refusal.search(rf"\b{key}\b")}
        is_the_probes_fault = send.is_probe and not answer.size and answer.wording != trials.fault.wording
        if is_the_probes_fault and named - self._unknown_keys and trials.sends < MAX_SENDS:
            self._unknown_keys |= named
            trials.sends += 1
            return await self._send(send, trials)
        return answer


def _learn(outgoing: Outgoing, accepted: Send) -> None:
    version, lessons = accepted.version, outgoing.lessons
    if outgoing.target.counting:
        return
    is_own_host = not version.plan.profile.asks_first
    for cure in accepted.cures:
        fault = cure.fault
        if cure.step != "lessons":
            lessons.learn_order(fault.wording, cure.step)
        for remedy in cure.remedies:
            if isinstance(remedy, Unedited):
                outgoing.record.notes.append(EDIT_REFUSED)
                continue
            if remedy.is_about_size and (outgoing.summary.is_stateful or fault.counts_unseen):
                continue  # Much of this history is out of our sight, so its size teaches nothing.
            if isinstance(remedy, Budget) and cure.step != "lessons":
                # The search may have gone below what this request could be cut to.
                remedy = Budget(remedy.name, str(max(int(remedy.value), version.outcome.cost.tokens)))
            lessons.learn(
                remedy, fault.wording, cure.tokens, is_own_host and cure.is_explained, bool(fault.size)
            )
    outgoing.note_accepted(version)


async def _rehearse(outgoing: Outgoing, sent: Version, refusal: Refusal, fault: Diagnosis) -> None:
    """Notes what a search would try if every version were refused alike. Nothing is sent or learned."""
    record, enforcing = outgoing.record, outgoing.as_if_enforcing()
    base, is_overflow = await enforcing.version(()), "overflow" in fault.topics
    is_likely = fault.topics == EVERY_TOPIC and fault.status not in DOUBTFUL_STATUSES and not fault.is_servers
    is_the_history = fault.is_understood or is_likely
    if base.body is not sent.body and (base.outcome.ladder if is_overflow else is_the_history):
        # The provider would never have seen the request that it refused.
        record.would_try = Rehearsal(remedy="unasked")
        return
    if is_overflow and _would_summarise(outgoing, refusal):
        record.notes.append("enforce mode relays this overflow too, so that the agent writes a summary")
        return
    steps, answer = search(Trials(enforcing, base, fault, Progress(is_up=is_the_history), True)), None
    tried: dict[object, Send] = {}
    while send := await _next_send(steps, answer, enforcing):
        answer, remedies = fault, send.version.remedies
        if send.code not in ("resend", "ping", "unedited"):
            # The probes of one halving count as one remedy.
            tried.setdefault(
                tuple(remedy.kind if isinstance(remedy, DropBlocks) else remedy for remedy in remedies), send
            )
        if any(remedy.is_about_size for remedy in remedies):
            break  # What follows a shrink is a smaller one, and costs as much to work out.
    if tried:
        first = next(iter(tried.values()))
        lessons, *later = [list(map(str, send.cures[-1].remedies)) for send in tried.values()]
        record.would_try = Rehearsal(first.code, lessons, later)
        outgoing.note_sending(first.version._replace(body=sent.body))


async def _next_send(steps: Search[None], answer: Diagnosis | None, outgoing: Outgoing) -> Send | None:
    """Gives the search its answer, and builds versions for it until it asks for a send or ends."""
    with suppress(StopIteration):
        command = steps.send(answer)
        while isinstance(command, Build):
            command = steps.send(await outgoing.version(command.remedies))
        return command
    return None


def _would_summarise(outgoing: Outgoing, refusal: Refusal) -> bool:
    """Tells whether the agent answers this overflow with a summary, which loses less than a cut."""
    # Few processes ever need the agents' packages.
    from fairlead.proxy.agents import overflow_habits

    habits = overflow_habits(outgoing.headers)
    if habits is None or outgoing.policy.on_overflow != "auto" or refusal.status >= 500:
        return False
    return habits.summarises_after(refusal.status, refusal.text) and (
        outgoing.summary.offers_tools or not habits.needs_tools
    )
