import json
import re

from hypothesis import strategies as st

from tests import histories
from tests.properties.promises import accepted, assert_nothing_is_lost, for_any, repaired, stem
from tests.standin import refusal_of

FOREIGN_KEYS = re.compile(rb"prt_01|ses_01|providerOptions|toolCallId")
FENCED = re.compile(r"^(`{3,})\n.*?\n\1$", re.DOTALL | re.MULTILINE)


@for_any(60)
def test_a_valid_history_comes_out_byte_identical(wire, data):
    history = data.draw(histories.valid(wire, novel=True))
    raw = history.raw()
    assert_nothing_is_lost(history, accepted(wire, raw))
    result = repaired(wire, raw, budget_tokens=data.draw(st.sampled_from([None, 1_000_000])))
    assert result.changes == ()
    assert result.body is raw


@for_any(100)
def test_a_broken_history_comes_out_acceptable_whole_and_settled(wire, data):
    history = data.draw(histories.broken(wire))
    raw = history.raw()
    result = repaired(wire, raw)
    assert_nothing_is_lost(history, accepted(wire, result.body))
    assert not FOREIGN_KEYS.search(result.body)
    assert bool(result.changes) == (result.body != raw), "an edit without a record, or the reverse"

    again = repaired(wire, result.body)
    assert again.changes == ()
    assert again.body == result.body


@for_any(30)
def test_a_tools_words_never_become_the_users(wire, data):
    history = data.draw(histories.broken(wire))
    seen = accepted(wire, repaired(wire, history.raw()).body)
    for piece in seen.of("text", "user"):
        unfenced = FENCED.sub("", piece.text)
        assert not any(stem(output) in unfenced for output in history.outputs)


@for_any(30)
def test_every_change_points_into_the_request_and_quotes_none_of_it(wire, data):
    history = data.draw(histories.broken(wire))
    for change in repaired(wire, history.raw()).changes:
        assert not re.search(r"(prompt|output|reply|thought)\d{3}", json.dumps(change.to_dict()))
        if change.action != "inserted":
            value = history.body()
            for step in filter(None, change.path.removesuffix(".cache_control").split(".")):
                value = value[int(step) if isinstance(value, list) else step]


@for_any(30)
def test_report_mode_forwards_the_original_and_records_what_enforce_would_do(wire, data):
    raw = data.draw(histories.broken(wire)).raw()
    reported, enforced = repaired(wire, raw, mode="report"), repaired(wire, raw)
    assert reported.body is raw
    assert [change.to_dict() for change in reported.changes] == [
        change.to_dict() for change in enforced.changes
    ]


@for_any(40)
def test_lossless_mode_loses_nothing_and_mends_all_that_it_can(wire, data):
    history = data.draw(histories.broken(wire))
    lossless, enforced = repaired(wire, history.raw(), mode="lossless"), repaired(wire, history.raw())
    assert not any(change.lossy for change in lossless.changes)
    if not any(change.lossy for change in enforced.changes):
        assert lossless.body == enforced.body
    if refusal_of(wire.name, lossless.body, model=wire.model) is None:
        assert_nothing_is_lost(history, accepted(wire, lossless.body))
