"""`fairlead replay`: what each of several budgets would have done to a saved session."""

import argparse
import json
import sys
from functools import partial
from itertools import count

from fairlead.proxy import Unfittable, UnreadableRequest, repair
from fairlead.proxy.cli.choosing import add_session_arguments, chosen
from fairlead.proxy.cli.report import table
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.replay import CACHE_READ, CACHE_WRITE, NEEDS, Replay, ReplayTally
from fairlead.proxy.sessions.finding import Saved, not_a_session
from fairlead.sanitizers.apis import APIS

_USUAL_BUDGETS = (48_000, 64_000, 96_000, 128_000, 200_000, 400_000)
# A budget pays if it saves a tenth. A larger one is preferred if its bill is within this of the lowest.
_PAYS, _NEARLY_AS_LOW = 0.9, 0.05


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser, "a saved session, a request's JSON body")
    parser.add_argument(
        "--budget-tokens", nargs="+", action="extend", default=[], metavar="N", help="the budgets to try"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> int:
    given = list(args.budget_tokens)
    # The flag also takes a session that follows it.
    if len(given) > 1 and not (args.session or args.last):
        args.session = given.pop()
    if not all(word.isdecimal() and int(word) for word in given):
        raise UserError("--budget-tokens takes numbers of at least 1")
    saved = chosen(args)
    body = json.dumps(saved.session.request()) if isinstance(saved, Saved) else saved
    try:
        whole = repair(body, saved.session.dialect.name if isinstance(saved, Saved) else None)
    except UnreadableRequest as error:
        cause = error if isinstance(saved, Saved) else not_a_session(saved)
        raise UserError(f"{args.session or '--last'}: {cause}") from None
    request, dialect = json.loads(body), APIS[whole.dialect].dialect
    if not isinstance(request.get(dialect.history_key), list):
        raise UserError(f"{args.session}: this request has no list of messages to replay")
    replay = Replay(request, dialect, whole.model)
    usual = [budget for budget in _USUAL_BUDGETS if budget < whole.tokens_in] or _USUAL_BUDGETS[:1]
    budgets = sorted(set(map(int, given)) or usual)

    def shrunk(budget: int, raw: bytes) -> bytes:
        return repair(raw, whole.dialect, budget_tokens=budget).body

    done, total = count(1), len(budgets) * len(replay.needs)
    tallies: dict[int, ReplayTally | None] = {}
    for budget in budgets:
        tallies[budget] = tally = ReplayTally()
        try:
            replay.run(partial(shrunk, budget), tally, lambda: _show_progress(next(done), total))
        except Unfittable:
            tallies[budget] = None

    suggested = _suggestion(tallies)
    agent = saved.agent.name if isinstance(saved, Saved) else "AGENT"
    command = suggested and f"fairlead run --budget-tokens {suggested} {agent}"
    if args.json:
        rows = [_as_json(budget, tally) for budget, tally in tallies.items()]
        result = {"requests": len(replay.needs), "tokens": whole.tokens_in, "budgets": rows}
        print(json.dumps(result | {"suggested": suggested, "command": command, "model_ran": False}, indent=2))
        return 0
    print(f"Requests: {len(replay.needs):,}. The last has about {whole.tokens_in:,} tokens.\n")
    print(table(["Budget", "Input bill", "Cuts", "Out of view"], [_row(*pair) for pair in tallies.items()]))
    print(
        "\nNo model ran: the session's own replies say what was needed, and a model may guess or look again."
        f"\nThe bill is a share of what the agent sent, with cache reads at {CACHE_READ}"
        f" and writes at {CACHE_WRITE}."
    )
    if isinstance(saved, Saved):
        print(
            "It covers the session since its last compaction. The system prompt and the tools are not saved,"
            " and count\ntowards a budget too, so real cuts come sooner."
        )
    print(f"\nTry:\n  {command}" if command else "\nNone of these budgets would pay for this session.")
    return 0


def _show_progress(done: int, total: int) -> None:
    """A terminal gets one line that is rewritten, and a log a line for every 500 requests."""
    line = f"Replayed {done:,} of {total:,} requests."
    if sys.stderr.isatty():
        print(" " * len(line) if done == total else line, end="\r", file=sys.stderr, flush=True)
    elif done % 500 == 0:
        print(line, file=sys.stderr, flush=True)


def _suggestion(tallies: dict[int, ReplayTally | None]) -> int | None:
    """A budget that would hide a prompt, or the reply that one answers, is never suggested."""
    bills = {
        budget: tally.bill
        for budget, tally in tallies.items()
        if tally and tally.bill <= _PAYS and not tally.missing["prompts"] + tally.missing["question"]
    }
    return max(
        (budget for budget in bills if bills[budget] <= min(bills.values()) + _NEARLY_AS_LOW), default=None
    )


def _row(budget: int, tally: ReplayTally | None) -> list[str]:
    if not tally:
        return [f"{budget:,}", "", "", "a prompt does not fit"]
    losses = [f"{NEEDS[need]}: {tally.share_missing(need):.1%}" for need in NEEDS if tally.missing[need]]
    return [f"{budget:,}", f"{tally.bill:.0%}", str(tally.cuts), "; ".join(losses) or "nothing that was used"]


def _as_json(budget: int, tally: ReplayTally | None) -> dict[str, object]:
    if not tally:
        return {"budget": budget, "fits": False, "bill": None}
    missing = {need: {"needed": tally.needed[need], "missing": tally.missing[need]} for need in NEEDS}
    return {
        "budget": budget,
        "fits": True,
        "bill": round(tally.bill, 4),
        "cuts": tally.cuts,
        "needs": missing,
    }
