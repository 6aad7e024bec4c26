"""Builds a conversation whose early turns are dropped, and reads the digest of them."""

import re

from tests.budget.support import chat, markers, shrink


def opening(wire):
    return wire.user("<standing>") + wire.assistant("ok")


def seen_after(wire, *early, budget=3000, later=12):
    """What the provider sees once these turns have lost their steps and replies."""
    history = opening(wire), *early, chat(wire, later, 2000, first=100), wire.user("<last>")
    return shrink(wire, *history, budget=budget)[1]


def digest_after(wire, *early, **options):
    return "\n".join(markers(seen_after(wire, *early, **options)))


def turn(wire, *calls):
    """Each call is a tool's name, its input and, if that matters, its output."""
    steps = [
        wire.exchange(f"call_{n}", *(output or ["ok"]), name=name, input=input)
        for n, (name, input, *output) in enumerate(calls)
    ]
    return [*wire.user("Do it."), *(entry for each in steps for entry in each), *wire.assistant("Done.")]


def section(digest, name):
    found = re.search(
        rf"\[fairlead: {name}[^\]]*; not the user's words\]\n(`+)\n(.*?)\n\1(?!`)", digest, re.S
    )
    return found[2] if found else None
