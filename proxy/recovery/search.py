"""The search: it cures one fault after another, proves each guess that loses, and sends the result.

"Refused, edited, accepted" proves nothing, since an outage may have ended or another backend may have
answered. So a guess that loses goes as a probe, and then the version without it goes again, as a control.
"""

from fairlead.proxy.recovery.steps import in_order, shrink
from fairlead.proxy.recovery.trials import MAX_SENDS, Cure, Search, Trials


def search(trials: Trials) -> Search[None]:
    """It runs to its end only if nothing helped."""
    first = trials.base, trials.fault
    while (yield from _cure_every_fault(trials)):
        last = trials.cures[-1]
        if not (yield from _prove(trials)):
            # The host has taken what it refused before, so the search starts again with that answer.
            (trials.base, trials.fault), trials.cures, trials.was_misled = first, [], True
        elif (yield from _is_refused_for_its_output(trials)):
            trials.cures = [cure for cure in trials.cures if cure.fault is not last.fault]
            trials.step = "size"
            yield from shrink(trials, proven=True)
            return
        elif trials.newest and trials.is_gone(trials.newest, "proven"):
            trials.base, trials.fault = (yield from trials.build_all(trials.cures)), trials.newest
        else:
            return


def _cure_every_fault(trials: Trials) -> Search[bool]:
    """Returns whether the provider has accepted a probe."""
    while trials.fault.topics and (cure := (yield from _cure_one_fault(trials))):
        trials.cures.append(cure)
        if cure.answer is None:
            return True
        trials.base = yield from trials.build(cure.remedies)
        trials.fault = cure.answer
    return False


def _cure_one_fault(trials: Trials) -> Search[Cure | None]:
    trials.refusals, trials.ruled_out = 0, []
    for step in in_order(trials):
        trials.step = step.name
        cure = yield from step.run(trials)
        if trials.is_over:
            return None
        if cure and cure.worked:
            # A bare history has vouched for a cut. Any other loss may only hide a fault that costs nothing.
            is_in_doubt = cure.is_unproven and not any(remedy.is_about_size for remedy in cure.remedies)
            return cure._replace(milder=[*cure.milder, *trials.ruled_out]) if is_in_doubt else cure
    # A server's own failure says nothing of our edits.
    if not trials.fault.is_servers:
        yield from trials.offer_unedited()
    return None


def _prove(trials: Trials) -> Search[bool]:
    """Keeps each guess that loses only if the request is still refused without it.

    Returns False if the provider accepts a milder version that the search had ruled out.
    """
    for cure in [cure for cure in reversed(trials.cures) if cure.is_unproven or cure.milder]:
        others = [other for other in trials.cures if other is not cure]
        if cure.milder and trials.newest and (yield from trials.retry("control", trials.cures, probe=True)):
            return False  # A control shows nothing in an outage that began before it.
        wanted = trials.controls_for(cure.fault, any(remedy.is_about_size for remedy in cure.remedies))
        controls = max(1, wanted - len(cure.milder)) if cure.is_unproven else 0
        for _ in range(controls):
            if not (yield from trials.retry("control", others)):
                trials.cures = others
                break
        else:
            for milder in cure.milder[: max(0, MAX_SENDS - 1 - trials.sends)]:
                if not (yield from trials.retry("control", [*others, milder])):
                    return False
            proven = cure._replace(is_unproven=False, milder=())
            trials.cures = [proven if other is cure else other for other in trials.cures]
    return True


def _is_refused_for_its_output(trials: Trials) -> Search[bool]:
    """Sends the proven version. A probe asks for less output, so it may fit a window that this does not."""
    for code in ("proven", "proven", "control", "proven"):
        answer = yield from trials.retry(code, trials.cures, probe=code == "control")
        # The output is to blame only if the probe passes between refusals.
        if trials.is_gone(answer, code) != (code == "control"):
            return False
    return bool(trials.request.max_output) and not trials.is_over
