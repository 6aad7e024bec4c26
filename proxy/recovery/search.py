"""Recovery: tries one remedy after another on a refused request, those that lose least first."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import get_args

from fairlead.proxy.agents.registry import overflow_habits
from fairlead.proxy.lessons.outgoing import Outgoing, Version
from fairlead.proxy.lessons.remedy import BUDGET, Remedy
from fairlead.proxy.recovery import subjects
from fairlead.proxy.recovery.diagnosis import diagnose
from fairlead.proxy.recovery.fault import Fault
from fairlead.proxy.recovery.limits import tighter_limits
from fairlead.proxy.recovery.overflow import read_byte_limit, read_overflow
from fairlead.proxy.recovery.pointing import paths_in
from fairlead.proxy.recovery.refusal import Refusal
from fairlead.proxy.recovery.steps import Steps
from fairlead.proxy.recovery.trials import MAX_SENDS, Answer, OutOfSends, Send, Settled, Trials
from fairlead.proxy.recovery.waiting_rules import waiting_rules
from fairlead.sanitizers.rules.rule import Group

Step = Callable[[], Awaitable[Answer | None]]

# One wording may stand for many faults, and these steps would get past a small one at a great loss.
_NEVER_FIRST = ("named-blocks", "transcript", "bare")
# With these a server more often speaks of the caller or the address than of the history.
DOUBTFUL_STATUSES = (401, 403, 404, 405, 409, 501, 502)


async def recover(outgoing: Outgoing, sent: Version, refusal: Refusal, send: Send) -> bool:
    """True if the newest reply is the one to relay, and False if the first error is."""
    if outgoing.policy.mode == "report" or not subjects.may_be_the_history(refusal):
        return False
    search = Search(outgoing, Trials(outgoing, send, sent, refusal))
    try:
        answer = await search.run()
    except Settled as settled:
        answer = settled.answer
    if answer and not answer.refusal:
        search.learn_from(answer.version)
    return answer is not None


class Search:
    def __init__(self, outgoing: Outgoing, trials: Trials) -> None:
        self._outgoing, self._trials = outgoing, trials
        self._cures: dict[object, str] = {}
        self._keeps_sizes = not outgoing.summary.is_stateful

    async def run(self) -> Answer | None:
        """The provider's answer to the version that it took, if it took any."""
        self._trials.is_understood = self._is_understood
        try:
            return await self._cure_every_fault()
        finally:
            del self._trials.is_understood  # It holds the search, and the cycle would hold the body.

    async def _cure_every_fault(self) -> Answer | None:
        trials = self._trials
        with suppress(OutOfSends):
            while (answer := await self._cure_one_fault()) and answer.refusal:
                if not subjects.may_be_the_history(answer.refusal):
                    return None
                trials.move_on(answer, answer.refusal)
            return answer and await self._confirmed(answer)
        least = min(trials.accepted, key=lambda each: _losses(each.version), default=None)
        return least and await self._confirmed(least)

    async def _cure_one_fault(self) -> Answer | None:
        outgoing, trials = self._outgoing, self._trials
        refusal, began = trials.refusal, trials.sends
        is_size = self.is_about_size(refusal)
        if is_size:
            code = "overflow" if read_overflow(refusal, 0) else "too_large"
            outgoing.record.attempts[-1].refusal = code
            if not self._may_shrink or (began == 1 and self._lets_the_agent_summarise(refusal)):
                return None
        diagnosis = await outgoing.inspect(trials.base, partial(diagnose, refusal=refusal))
        steps = Steps(Fault(outgoing, trials, diagnosis), self._may_shrink)
        self._keeps_sizes &= not steps.size.is_unexplained
        if is_size:
            return await self._first_cure(steps.size.in_order(), refusal)
        if (narrow := self._narrowed(steps, refusal)) is not None:
            if answer := await self._first_cure(narrow, refusal):
                return answer
            if not await self._is_the_history_after_all(steps, refusal):
                return None
        return await self._first_cure(self._in_order(steps, refusal), refusal)

    async def _first_cure(self, order: dict[str, Step], refusal: Refusal) -> Answer | None:
        for name, step in order.items():
            if (answer := await step()) and answer.cured:
                self._cures[refusal.wording] = name
                return answer
        return None

    def _narrowed(self, steps: Steps, refusal: Refusal) -> dict[str, Step] | None:
        """The few steps for a refusal that seems to be about something else, or None if it does not.

        The history is then searched only as far as the wording also speaks of it.
        """
        diagnosis = steps.diagnosis
        is_doubtful = self._has_a_doubtful_status(refusal) and not (
            steps.blocks.is_about_media or self._is_understood(refusal)
        )
        if not (is_doubtful or self._blames_something_else(steps, refusal)):
            return None
        order = self._called_for(steps) | {
            "table": steps.named_lossless_rules,
            "stated-size": steps.size.stated,
        }
        if diagnosis.names_a_setting:
            return order
        if subjects.speaks_of_the_messages_shape(refusal):
            order["table"] = steps.lossless_rules
            order |= {"spelling": partial(steps.guess, "spelling"), "order": partial(steps.guess, "order")}
        if subjects.speaks_of_seals(refusal) or (
            refusal.status < 500 and not self._blames_something_else(steps, refusal)
        ):
            order["seals"] = partial(steps.guess, "seals")
        if steps.blocks.is_about_media:
            order |= {"named-media-limits": steps.blocks.named_media_limits, "attachments": steps.attachments}
        if subjects.speaks_of_the_inputs_size(refusal):
            order["size"] = steps.size.guessed
        return order

    async def _is_the_history_after_all(self, steps: Steps, refusal: Refusal) -> bool:
        """Where only its status speaks against a refusal, one send of a bare history settles the doubt."""
        trials, is_a_failure = self._trials, refusal.status >= 500
        if (
            refusal.status == 401
            or (is_a_failure and not trials.base.plan.profile.asks_first)
            # A gateway has only its stock answer for a request that was too large for what is behind it.
            or (
                subjects.only_names_its_status(refusal) and not (is_a_failure and steps.size.may_be_too_large)
            )
            or self._blames_something_else(steps, refusal)
            # The provider would add the bare version to the history that it holds.
            or self._outgoing.summary.is_stateful
            or not await steps.passes_bare_and_short()
        ):
            return False
        if is_a_failure:
            await trials.resend()
        return True

    def _has_a_doubtful_status(self, refusal: Refusal) -> bool:
        return refusal.status in DOUBTFUL_STATUSES or (
            refusal.status >= 500 and not self._trials.base.plan.profile.asks_first
        )

    @staticmethod
    def _blames_something_else(steps: Steps, refusal: Refusal) -> bool:
        diagnosis = steps.diagnosis
        return (
            diagnosis.names_a_setting
            or diagnosis.may_name_a_setting
            or subjects.speaks_of_the_account(refusal)
        )

    @staticmethod
    def _called_for(steps: Steps) -> dict[str, Step]:
        return {
            "table": steps.lossless_rules,
            "named-rules": steps.named_rules_and_limits,
            "named-fields": partial(steps.fault.first_of, "field", steps.diagnosis.named_fields),
            "named-seals": steps.named_seals,
        }

    def _in_order(self, steps: Steps, refusal: Refusal) -> dict[str, Step]:
        """The steps by name. What the wording calls for comes before guesses, and each kind goes by loss."""
        diagnosis, order = steps.diagnosis, self._called_for(steps)
        guess = {name: partial(steps.guess, name) for name in get_args(Group) + ("seals", "marks")}
        rest: dict[str, Step] = {
            "spelling": guess["spelling"],
            "lossy-table": steps.lossy_rules,
            "named-media-limits": steps.blocks.named_media_limits,
            "named-blocks": partial(steps.fault.first_of, "block", diagnosis.named_blocks),
            "named-attachments": steps.blocks.named_attachments,
            "stated-size": steps.size.stated,
            **({"size-alone": steps.size_alone} if steps.size.is_hinted_at else {}),
            **{name: guess[name] for name in ("order", "ids", "seals", "characters")},
            "attachments": steps.attachments,
            "blocks": steps.unknown_blocks,
            **{name: guess[name] for name in ("rare", "marks", "system")},
            "together": steps.small_guesses_together,
            "transcript": guess["transcript"],
            "bare": steps.bare_less_the_needless,
            "full": guess["full"],
            "size": steps.size.guessed,
        }
        if (cure := self._outgoing.lessons.cure_for(refusal.wording)) in rest and cure not in _NEVER_FIRST:
            order[str(cure)] = rest[str(cure)]
        elif not self._is_understood(refusal):
            order["elsewhere"] = steps.what_worked_elsewhere
        return order | rest

    async def _confirmed(self, found: Answer) -> Answer | None:
        """A server that failed twice may simply have come back, so a guess that loses must fail a control."""
        trials = self._trials
        is_unsure = trials.refusal.status >= 500 and (
            self.is_about_size(trials.refusal) or not self._is_understood(trials.refusal)
        )
        may_repeat = not self._outgoing.summary.is_stateful and trials.sends < MAX_SENDS - 1
        loses = _losses(found.version) > _losses(trials.base)
        if is_unsure and may_repeat and loses and not (await trials.send("resend", trials.base)).refusal:
            self._cures.pop(trials.refusal.wording, None)
            return trials.newest
        if trials.newest.refusal or trials.newest.version.body != found.version.body:
            found = await trials.send("guess", found.version)
        self._outgoing.note_sending(found.version)
        return None if found.refusal else found

    def learn_from(self, version: Version) -> None:
        outgoing, budget, tokens = self._outgoing, version.plan.budget, version.outcome.cost.tokens
        outgoing.note_accepted(version)
        remedies: Sequence[Remedy] = version.remedies
        if not self._keeps_sizes:
            # Much of this history is out of our sight, so its size teaches nothing.
            remedies = [each for each in remedies if not each.is_about_size]
        elif budget is not None and tokens > budget:
            # The search went below what this request could be cut to, and that got through.
            remedies = [
                each._replace(value=str(tokens)) if each.kind == BUDGET else each for each in remedies
            ]
        if not outgoing.target.counting:
            outgoing.lessons.learn(remedies, self._cures)

    @property
    def _may_shrink(self) -> bool:
        policy = self._outgoing.policy
        return (
            not self._outgoing.target.counting and policy.on_overflow != "pass" and policy.mode == "enforce"
        )

    def _lets_the_agent_summarise(self, refusal: Refusal) -> bool:
        """A summary is better than a cut. But if the next request overflows too, there will be none."""
        if not (self._agent_would_summarise(refusal) and self._outgoing.lessons.show_overflow()):
            return False
        self._outgoing.record.notes.append("the overflow was relayed, so that the agent writes a summary")
        return True

    def _agent_would_summarise(self, refusal: Refusal) -> bool:
        outgoing = self._outgoing
        return (
            outgoing.policy.on_overflow == "auto"
            and refusal.status < 500
            and (habits := overflow_habits(outgoing.headers)) is not None
            and habits.summarises_after(refusal.status, refusal.text)
            and (outgoing.summary.offers_tools or not habits.needs_tools)
        )

    @staticmethod
    def is_about_size(refusal: Refusal) -> bool:
        return read_overflow(refusal, 0) is not None or read_byte_limit(refusal) is not None

    def _is_understood(self, refusal: Refusal) -> bool:
        dialect, profile = self._outgoing.target.dialect, self._trials.base.plan.profile
        # As if nothing had been tried, since a refusal is no less understood for having been acted on.
        untried = replace(profile, asks_first=True, rules_on=frozenset(), told=frozenset())
        return bool(
            self.is_about_size(refusal)
            or paths_in(refusal)
            or any(tighter_limits(refusal, untried))
            or waiting_rules(refusal, dialect, untried).called_for
        )


def _losses(version: Version) -> int:
    return sum(change.bytes_before for change in version.outcome.changes if change.lossy)
