"""What a search is made of: the commands that it yields, and its account of the provider's answers.

A search is a generator with no I/O. It yields `Build` and is given the version, or it yields `Send` and
is given the refusal's diagnosis, or None if the provider accepted. Once the provider accepts a send that
is no probe, the driver relays that reply and drops the search.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from fairlead.proxy.lessons.outgoing import Outgoing, Version
from fairlead.proxy.lessons.remedy import Remedy, RunRule, Unedited, without_blocks
from fairlead.proxy.recovery.diagnosis import EVERY_TOPIC, Diagnosis
from fairlead.sanitizers.rules import RULES, is_in_force

MAX_SENDS = 24
_CONTROLS_IF_ERRATIC = 5
T = TypeVar("T")


class Cure(NamedTuple):
    """Remedies that were tried on a fault, and what came of that."""

    step: str
    fault: Diagnosis
    # The size of the version that had the fault.
    tokens: int
    remedies: Sequence[Remedy]
    is_explained: bool = False
    # It is a guess that loses something, and no control has been refused yet.
    is_unproven: bool = False
    # What the provider said to it, and whether the fault was gone. Another may have taken its place.
    answer: Diagnosis | None = None
    worked: bool = False
    # Attempts that lose less, and whose refusal led to this one. The proof sends them again.
    milder: Sequence[Any] = ()


class Build(NamedTuple):
    remedies: tuple[Remedy, ...]


class Send(NamedTuple):
    # It names this send in the record.
    code: str
    version: Version
    cures: Sequence[Cure]
    # A probe goes in an inert form, and its reply is discarded. A ping has none of the version's history.
    is_probe: bool


Search = Generator[Build | Send, Any, T]
Attempt = Search[Cure | None]


@dataclass
class Progress:
    """What a search has found out. It outlasts the request, so that a client's retry goes on from here."""

    # By the hash of a version's bytes.
    answers: dict[int, Diagnosis | None] = field(default_factory=dict)
    # The wordings that have come twice, and whether the host says a thing twice in the same words.
    repeated: set[str] = field(default_factory=set)
    is_steady: bool = False
    is_up: bool = False
    pings: int = 0


class Trials:
    """Sends versions of a refused request within the bounds, and tells what each answer means."""

    def __init__(
        self, outgoing: Outgoing, first: Version, fault: Diagnosis, progress: Progress, may_probe: bool
    ) -> None:
        self.request, self.dialect, self.lessons = outgoing.summary, outgoing.target.dialect, outgoing.lessons
        self.progress, self.may_probe = progress, may_probe
        self.may_shrink = outgoing.may_shrink
        # The fault that is being searched for, the version that has it, and the cures that made that version.
        self.fault, self.base = fault, first
        self.cures: list[Cure] = []
        self.step = ""
        self._controlled: Diagnosis | None = None
        # The sends in all, and the refusals since this fault came up.
        self.sends, self.refusals = 1, 0
        # The guesses that lose nothing, and that this fault has outlasted.
        self.ruled_out: list[Cure] = []
        self.newest: Diagnosis | None = fault
        # Nothing more is sent once the search is over. If the host is in trouble, the client sees that.
        self.is_over = self.is_in_trouble = self.was_misled = False
        progress.answers[first.digest] = fault

    def build(self, remedies: Sequence[Remedy]) -> Search[Version]:
        version: Version = yield Build((*self.base.remedies, *remedies))
        return version

    def build_all(self, cures: Sequence[Cure]) -> Search[Version]:
        version: Version = yield Build(tuple(remedy for cure in cures for remedy in cure.remedies))
        return version

    def attempt(
        self, code: str, remedies: Sequence[Remedy], probe: bool = False, proven: bool = False
    ) -> Search[Cure]:
        """Tries remedies on the fault. `probe` is for a step that will go on, whatever the answer is."""
        version = yield from self.build(remedies)
        is_explained = code != "guess" and self.fault.is_explained
        is_unproven = not (proven or is_explained or _losses(version) <= _losses(self.base))
        if is_unproven and not (self.may_probe or probe):
            yield from self._control_beforehand()
            is_unproven = False
        cure = Cure(self.step, self.fault, self.base.outcome.cost.tokens, remedies, is_explained, is_unproven)
        cures, answers, digest = [*self.cures, cure], self.progress.answers, version.digest
        probe = probe or any(earlier.is_unproven for earlier in cures)
        if version.body == self.base.body:
            return cure._replace(answer=self.fault)
        if digest not in answers or (answers[digest] is None and not probe):
            if not proven:
                yield from self.check_host()
            # The last sends are kept for the controls, and for the version that is relayed.
            reserved = probe + sum(self.controls_for(guess.fault) for guess in cures if guess.is_unproven)
            is_spent = self.sends + reserved >= MAX_SENDS
            # A search that runs out settles for what it has, unless the host has misled it before.
            self.is_over |= is_spent and self.was_misled
            if self.is_over or is_spent or (probe and not self.may_probe):
                return cure._replace(answer=self.fault)
            yield from self.send(code, version, cures, probe)
        if code == "guess" and not probe:
            self.ruled_out.append(cure)
        return cure._replace(answer=answers[digest], worked=self.is_gone(answers[digest], code))

    def send(
        self, code: str, version: Version, cures: Sequence[Cure], probe: bool
    ) -> Search[Diagnosis | None]:
        self.sends += 1
        answer: Diagnosis | None = yield Send(code, version, cures, probe)
        self.newest = answer
        # A refused control may have met an outage, so it never undoes an acceptance.
        if code != "ping" and not (code == "control" and answer):
            self.progress.answers[version.digest] = answer
        if answer is None:
            self.progress.is_up = True
        elif answer.wording == self.fault.wording:
            self.progress.is_steady = True
        elif not (answer.topics and answer.is_understood):
            is_passing = answer.status in (401, 403, 409) or answer.status >= 500
            self.is_over = self.is_in_trouble = answer.is_passing or (
                is_passing and answer.status != self.fault.status
            )
        if code != "ping" and not self.is_gone(answer, code):
            self.progress.repeated.add(self.fault.wording)
            self.refusals += 1
        return answer

    def is_gone(self, answer: Diagnosis | None, code: str) -> bool:
        """Whether this answer shows the fault to be gone."""
        if answer is None:
            return True
        fault = self.fault
        if self.is_over or 1 < fault.errors <= answer.errors:
            return False
        # A guess may move the messages about, and the fault with them.
        has_moved_on = code != "guess" and answer.paths != fault.paths
        # Some servers never say a thing twice in the same words, so new words alone prove nothing.
        is_telling = self.progress.is_steady or fault.is_understood or answer.is_understood
        return is_telling and (answer.wording != fault.wording or has_moved_on)

    def controls_for(self, fault: Diagnosis, is_cut: bool = False) -> int:
        """Returns how many controls in a row must be refused before a guess may lose something."""
        if self.lessons.is_erratic(fault.wording):
            return _CONTROLS_IF_ERRATIC
        # A balancer takes its backends in turn, so a few controls may all meet those that refuse.
        if fault.is_servers:
            # A cut comes only after every milder version has been refused, which leaves no room for a third.
            return 2 if is_cut else 3
        return 1 if fault.is_understood and not self.base.plan.profile.asks_first else 2

    def _control_beforehand(self) -> Search[None]:
        """Where no guess can go as a probe, the request must be refused again once the host is up."""
        if self.fault is not self._controlled:
            self._controlled = self.fault
            yield from self.check_host(always=True)
            for _ in range(self.controls_for(self.fault)):
                yield from self.retry("control", self.cures)

    def check_host(self, always: bool = False) -> Search[None]:
        """Before any guess, sends the same bytes again, and then asks whether the host is up at all."""
        fault, progress = self.fault, self.progress
        was_down = progress.pings > 0 and not progress.is_up
        if fault.may_pass and fault.wording not in progress.repeated and not was_down:
            progress.repeated.add(fault.wording)
            yield from self.retry("resend", self.cures)
        is_vague = fault.topics == EVERY_TOPIC and not fault.is_understood
        # Words that we know earn their remedy a try or two before the host is doubted.
        is_in_doubt = always or was_down or fault.is_servers or is_vague or self.refusals >= 2
        if progress.is_up or not is_in_doubt:
            return
        # A host that is down gets four sends, and two on each retry. Some take only one spelling of a ping.
        is_first_try, is_edited = not progress.pings, self.base.outcome.body is not None
        for _ in range(2 if is_first_try and not is_edited and self.sends < 3 else 1):
            if not progress.is_up:
                progress.pings += 1
                answer = yield from self.retry("ping", [], probe=True)
                # A host may refuse a ping for reasons of its own, but not in words that a history got.
                heard = {refused.wording for refused in progress.answers.values() if refused}
                progress.is_up = self.is_gone(answer, "ping") and not (answer and answer.wording in heard)
        if not progress.is_up:
            if is_first_try and self.sends < 4:
                yield from self.offer_unedited()
            self.is_over = True
        elif fault.is_servers:
            yield from self.retry("resend", self.cures)

    def retry(self, code: str, cures: Sequence[Cure], probe: bool = False) -> Search[Diagnosis | None]:
        """Sends these cures afresh. Once the search is over, nothing is sent and nothing passes."""
        self.is_over |= self.sends >= MAX_SENDS
        if self.is_over:
            return self.fault
        version = yield from self.build_all(cures)
        return (yield from self.send(code, version, cures, probe or any(cure.is_unproven for cure in cures)))

    def offer_unedited(self) -> Search[None]:
        """Sends the agent's own request, in case the fault lies in our edits."""
        remedies = [Unedited("request")]
        version = yield from self.build(remedies)
        is_larger = "overflow" in self.fault.topics and len(version.body) >= len(self.base.body)
        if version.body != self.base.body and version.digest not in self.progress.answers and not is_larger:
            yield from self.retry("unedited", [Cure("unedited", self.fault, 0, remedies)])


def rules_with_work(
    trials: Trials, names: Sequence[str], beside: Sequence[Remedy] = ()
) -> Search[tuple[list[Remedy], list[Remedy]]]:
    """Returns the waiting rules among these that have work: those that lose nothing, and the others."""
    profile = trials.base.plan.profile
    running = profile.rules_on | {rule.name for rule in RULES if is_in_force(rule, trials.dialect, profile)}
    rules = [RunRule(name) for name in dict.fromkeys(names) if name not in running]
    changes = (yield from trials.build([*beside, *rules])).outcome.changes if rules else ()
    losing = {change.rule for change in changes if change.lossy}
    keeping = {change.rule for change in changes} - losing
    return [rule for rule in rules if rule.name in keeping], [rule for rule in rules if rule.name in losing]


def first_of(trials: Trials, code: str, alternatives: Sequence[Remedy]) -> Attempt:
    for remedy in list(dict.fromkeys(alternatives))[:4]:
        # A rule that the wording calls for may have work only once this remedy has done its own.
        woken, _ = yield from rules_with_work(trials, trials.fault.rules, [remedy])
        if (cure := (yield from trials.attempt(code, [remedy, *woken]))).worked:
            return cure
    return None


def halve(
    trials: Trials,
    code: str,
    suspects: list[str],
    without: Callable[[list[str]], list[Remedy]] = without_blocks,
) -> Search[tuple[Cure, list[str], bool]]:
    """Finds the fewest suspects that the request must do without, and whether they are only too many.

    The oldest go first, which finds a limit on their number as well as a bad one. And the newest is the
    likeliest to be bad, so most probes are refused, which costs nothing.
    """

    def lacking(gone: list[str]) -> Search[Cure]:
        return trials.attempt(code, without(gone), probe=len(suspects) > 1)

    def doubting(cure: Cure, *fewer: list[str]) -> Cure:
        return cure._replace(milder=[cure._replace(remedies=without(gone)) for gone in fewer])

    bad: list[str] = []
    left = suspects
    while True:
        too_few, enough = 0, len(left)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if (yield from lacking(bad + left[:middle])).worked:
                enough = middle
            else:
                too_few = middle
        bad = [*bad, left[enough - 1]]
        if (cure := (yield from lacking(bad))).worked:
            spared = ([item for item in bad if item != kept] for kept in bad[:-1])
            return doubting(cure, *spared), bad, False
        gone = bad + left[: enough - 1]
        cure, left = (yield from lacking(gone)), left[: max(0, enough - 2)]
        # Were the number at fault, one more suspect in the request would be refused, whichever it is.
        if not (cure.worked and left and (yield from lacking(bad + left)).worked):
            return doubting(cure, bad + left, [item for item in gone if item != bad[-1]]), gone, len(bad) == 1


def _losses(version: Version) -> set[tuple[str, str, int]]:
    return {
        (change.rule, change.path, change.bytes_after) for change in version.outcome.changes if change.lossy
    }
