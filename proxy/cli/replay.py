"""`fairlead replay`: what each of several budgets would have done to a saved session."""

import json
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from itertools import count, starmap

from fairlead.proxy import Unfittable, UnreadableRequest, repair
from fairlead.proxy.cli.output import as_json, table, tell
from fairlead.proxy.cli.sessions import add_session_arguments, chosen
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.replay import CACHE_READ, CACHE_WRITE, NEEDS, Replay, ReplayTally
from fairlead.proxy.sessions import Saved, not_a_session
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.profiles import DialectName

_USUAL_BUDGETS = (48_000, 64_000, 96_000, 128_000, 200_000, 400_000)
# A budget pays if it saves a tenth. A larger one is preferred if its bill is within this of the lowest.
_PAYS, _NEARLY_AS_LOW = 0.9, 0.05

# By budget. One that a prompt does not fit has None.
Tallies = dict[int, ReplayTally | None]


def configure_replay(parser: ArgumentParser) -> None:
    add_session_arguments(parser, "a saved session, a request's JSON body")
    parser.add_argument(
        "--budget-tokens", nargs="+", action="extend", default=[], metavar="N", help="the budgets to try"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run_replay(args: Namespace) -> None:
    given = list(args.budget_tokens)
    # The flag also takes a session that follows it.
    if len(given) > 1 and not (args.session or args.last):
        args.session = given.pop()
    if not all(word.isdecimal() and int(word) for word in given):
        raise UserError("--budget-tokens takes numbers of at least 1")
    saved = chosen(args)
    if isinstance(saved, str):
        body, dialect, agent = saved, None, "AGENT"
    else:
        body, dialect, agent = (
            json.dumps(saved.session.request()),
            saved.session.dialect.name,
            saved.agent.name,
        )
    try:
        whole = repair(body, dialect)
    except UnreadableRequest as error:
        raise UserError(f"{args.session or '--last'}: {error if dialect else not_a_session(body)}") from None
    request, api = json.loads(body), APIS[whole.dialect]
    if not isinstance(request.get(api.dialect.history_key), list):
        raise UserError(f"{args.session}: this request has no list of messages to replay")
    replay = Replay(request, api.dialect, whole.model)
    usual = [budget for budget in _USUAL_BUDGETS if budget < whole.tokens_in] or _USUAL_BUDGETS[:1]
    tallies = _tallies(replay, whole.dialect, sorted(set(map(int, given)) or usual))

    suggested = _suggestion(tallies)
    command = suggested and f"fairlead run --budget-tokens {suggested} {agent}"
    if args.json:
        result = {
            "requests": len(replay.needs),
            "tokens": whole.tokens_in,
            "budgets": list(starmap(_as_json, tallies.items())),
            "suggested": suggested,
            "command": command,
            "model_ran": False,
        }
        print(as_json(result))
        return
    print(f"Requests: {len(replay.needs):,}. The last has about {whole.tokens_in:,} tokens.\n")
    print(table(["Budget", "Input bill", "Cuts", "Out of view"], starmap(_row, tallies.items())))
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


def _tallies(replay: Replay, dialect: DialectName, budgets: list[int]) -> Tallies:
    done = count(1)

    def shrunk(budget: int, body: bytes) -> bytes:
        sent = repair(body, dialect, budget_tokens=budget).body
        _show_progress(next(done), len(budgets) * len(replay.needs))
        return sent

    tallies: Tallies = {}
    for budget in budgets:
        tallies[budget] = tally = ReplayTally()
        try:
            replay.run(partial(shrunk, budget), tally)
        except Unfittable:
            tallies[budget] = None
    return tallies


def _show_progress(done: int, total: int) -> None:
    """A terminal gets one line that is rewritten, and a log a line for every 500 requests."""
    line = f"Replayed {done:,} of {total:,} requests."
    if sys.stderr.isatty():
        print(" " * len(line) if done == total else line, end="\r", file=sys.stderr, flush=True)
    elif done % 500 == 0:
        tell(line)


def _suggestion(tallies: Tallies) -> int | None:
    """A budget that would hide a prompt, or the reply that one answers, is never suggested."""
    bills = {
        budget: tally.bill
        for budget, tally in tallies.items()
        if tally and tally.bill <= _PAYS and not tally.missing["prompts"] + tally.missing["question"]
    }
    return max(
        (budget for budget in bills if bills[budget] <= min(bills.values()) + _NEARLY_AS_LOW), default=None
    )


def _row(budget: int, tally: ReplayTally | None) -> list[object]:
    if not tally:
        return [f"{budget:,}", "", "", "a prompt does not fit"]
    losses = [f"{NEEDS[need]}: {tally.share_missing(need):.1%}" for need in NEEDS if tally.missing[need]]
    return [f"{budget:,}", f"{tally.bill:.0%}", tally.cuts, "; ".join(losses) or "nothing that was used"]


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
