"""Long conversations, for tests of the ladder and of recovery."""

import random

_WORDS = [
    "open",
    "the",
    "file",
    "and",
    "check",
    "each",
    "row",
    "before",
    "we",
    "write",
    "a",
    "new",
    "test",
    "for",
    "that",
    "change",
    "to",
    "pass",
]


def prose(chars, seed=0):
    return " ".join(random.Random(str(seed)).choices(_WORDS, k=chars // 3 + 1))[:chars].strip()


def step(wire, name, chars, *more, input=None):
    return wire.exchange(
        f"call_{name}", f"<output {name}> {prose(chars, name)} <end {name}>", *more, input=input
    )


def turns(wire, count, steps=1, chars=2000, reply=20, first=0):
    """Turn n has the prompt <prompt n>, outputs <output n_0>…, and the reply <reply n>."""
    history = []
    for turn in range(first, first + count):
        history += wire.user(f"<prompt {turn}>")
        for number in range(steps):
            history += step(wire, f"{turn}_{number}", chars)
        history += wire.assistant(f"<reply {turn}> {prose(reply, turn)}")
    return history
