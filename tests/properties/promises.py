"""What the property tests share."""

import os
from collections import Counter

from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

from fairlead.proxy import repair
from tests.histories.oddities import NOVEL
from tests.standin import Quirks, check, media

_LONG_RUN = int(os.environ.get("PROPERTY_EXAMPLES", 0))


def for_any(examples):
    """Runs a test that takes hypothesis's `data`."""
    chosen = settings(
        max_examples=_LONG_RUN or examples,
        derandomize=not _LONG_RUN,
        database=None,
        # Shrinking a failure takes minutes, so only a long run does it.
        phases=list(Phase) if _LONG_RUN else [Phase.generate],
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: chosen(given(data=st.data())(test))


def repaired(wire, raw, **options):
    """Fails if a rule raised."""
    result = repair(raw, wire.name, model=wire.model, **options)
    assert result.failures == ()
    return result


def accepted(wire, raw):
    """What the model sees of this request."""
    note(raw.decode(errors="replace"))
    return check(wire.name, raw, Quirks(novel=NOVEL, thought_signatures=False), model=wire.model)


def stem(text):
    """The unique start of a generated text. Its tail may have been escaped on the way."""
    return text[:9]


def assert_nothing_is_lost(history, seen):
    for prompt in history.prompts:
        assert seen.said("user").count(prompt) == 1, prompt
    everything = "\n".join(piece.text for piece in seen.pieces)
    for output in history.outputs:
        assert stem(output) in everything
    assert Counter(media.size_of(image)[0] for image in seen.images) == Counter(history.image_widths)


def assert_the_newest_prompt_is_kept(history, seen):
    """What a user says in the middle of a turn starts a new one only where the API lets it stand alone."""
    texts = [
        piece.text for piece in seen.of("text", "user") if not piece.text.startswith("[fairlead: earlier")
    ]
    prompts = history.prompts[history.last_turn :]
    # One that was sent as a text file is an attachment, and may go as any other does.
    if stem(prompts[0]).encode() in history.raw():
        assert any(prompt in text for prompt in prompts for text in texts)
