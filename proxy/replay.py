"""Replays a conversation request by request, and counts what a budget would have cost and hidden.

No model runs. The reply that really followed each request says what the agent needed at that point.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile

import msgspec

from fairlead.budget.meter import Meter
from fairlead.budget.names import names_in, text_of
from fairlead.budget.speakers import Says, said_in
from fairlead.budget.tools import replaced_by, use_of
from fairlead.sanitizers.apis import profile_for
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.apis.reader import Reader
from fairlead.sanitizers.jsonio import Object, decode, encode

# What a token costs, against the price of plain input, when it is read from the cache and when it is written.
CACHE_READ, CACHE_WRITE = 0.1, 1.25
NEEDS = {
    "question": "the reply that the newest prompt answers",
    "replies": "earlier turns' final replies",
    "prompts": "the user's prompts",
    "files": "the names of edited files",
    "plan": "the newest to-do list",
    "names": "a name that the next call uses",
    "edits": "the text that the next edit replaces",
}
# A shorter line could be in view by chance.
_TELLING_LINE = 20

# It takes a request's body, and returns the body that would be sent.
Shrink = Callable[[bytes], bytes]
# Each is a key of NEEDS, with the texts that must all be in view.
Needs = list[tuple[str, list[str]]]


@dataclass
class ReplayTally:
    """Counts one or more conversations under one budget."""

    cost: float = 0
    uncut_cost: float = 0
    cuts: int = 0
    needed: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)

    @property
    def bill(self) -> float:
        return self.cost / self.uncut_cost if self.uncut_cost else 1

    def share_missing(self, need: str) -> float:
        return self.missing[need] / max(self.needed[need], 1)


class Replay:
    """A conversation, as the requests that led to each of its replies."""

    def __init__(self, request: Object, dialect: Dialect, model: str) -> None:
        self._request, self._key = request, dialect.history_key
        profile, reader = profile_for(dialect.name, model=model), Reader(dialect)
        meter = Meter(profile.tokenizer, profile.image_pricing)
        self._read = cache(lambda raw: reader.message(decode(raw), self._key))
        self._text = cache(lambda raw: "\n".join(map(text_of, self._read(raw).parts)))
        self._tokens_of = cache(lambda raw: meter.message(self._read(raw)).tokens)
        self._history = [encode(message) for message in request[self._key]]
        self._sent = msgspec.json.Decoder(msgspec.defstruct("Sent", [(self._key, list[msgspec.Raw])]))
        # For each request, by how many messages it had: what its reply needed.
        self.needs = self._needs()

    def run(self, shrink: Shrink, tally: ReplayTally) -> None:
        last_uncut, last_sent = list[bytes](), list[bytes]()
        for end, needs in self.needs.items():
            uncut = self._history[:end]
            body = shrink(encode({**self._request, self._key: list(map(msgspec.Raw, uncut))}))
            sent = list(map(bytes, getattr(self._sent.decode(body), self._key)))
            tally.uncut_cost += self._cost(uncut, last_uncut)
            tally.cost += self._cost(sent, last_sent)
            tally.cuts += sent[: len(last_sent)] != last_sent
            last_uncut, last_sent = uncut, sent
            if self._tokens(sent) < self._tokens(uncut):
                view = "\n".join(map(self._text, sent))
                for need, texts in needs:
                    tally.needed[need] += 1
                    tally.missing[need] += not all(text in view for text in texts)

    def _cost(self, messages: list[bytes], before: list[bytes]) -> float:
        """Bills a request as a prefix cache would that still holds the one before."""
        cached = len(list(takewhile(bool, map(bytes.__eq__, messages, before))))
        return CACHE_READ * self._tokens(messages[:cached]) + CACHE_WRITE * self._tokens(messages[cached:])

    def _tokens(self, messages: list[bytes]) -> int:
        return sum(map(self._tokens_of, messages))

    def _needs(self) -> dict[int, Needs]:
        requests: dict[int, Needs] = {}
        needs: Needs = []
        prompts, replies, files, plan = list[str](), list[str](), dict[str, None](), list[str]()
        earlier, talk, was_reply = "", "", True
        for place, raw in enumerate(self._history):
            message = self._read(raw)
            is_reply = message.role == "assistant"
            if is_reply and not was_reply:
                needs = requests[place] = [("plan", plan)] if plan else []
                lasting = {
                    "prompts": prompts,
                    "replies": replies[:-1],
                    "question": replies[-1:],
                    "files": files,
                }
                needs += [(need, [text]) for need, texts in lasting.items() for text in texts]
            for call in message.calls:
                line = max(map(str.strip, replaced_by(call).splitlines()), key=len, default="")
                needs += _shown("edits", [line] if len(line) >= _TELLING_LINE else [], earlier)
                needs += _shown("names", names_in(text_of(call)).split(), earlier)
                use = use_of(call)
                if use and use.does in ("edit", "write"):
                    files |= dict.fromkeys(use.paths)
                elif use and use.does == "todos":
                    plan = re.sub(r"(?m)^\[\w+\] ", "", use.text).splitlines()
            for says, text in said_in(message):
                if says & Says.TALK:
                    talk = text.strip()
                elif says & Says.PROMPT:
                    prompts.append(text.strip())
                    if talk:
                        replies.append(talk)
                    talk = ""
            earlier += f"\n{self._text(raw)}"
            was_reply = is_reply
        return requests


def _shown(need: str, texts: Iterable[str], earlier: str) -> Needs:
    """Only what the conversation had shown can have gone out of view."""
    shown = [text for text in texts if text in earlier]
    return [(need, shown)] if shown else []
