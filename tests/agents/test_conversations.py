"""What must hold for every agent."""

from tests.agents.drivers import KEY, OpenCode, OpenCode2
from tests.agents.model import DONE, SUMMARY, Worker
from tests.standin import Reply, media

WINDOW = 40_000


def test_an_ordinary_conversation_passes_unchanged(agent, provider):
    notes, picture = agent.file("notes.txt", "The bowline holds."), agent.file("knot.png", media.png())
    provider.script(
        Reply("Let me look.", [agent.read(notes), agent.look(picture)], thinking="Two files."),
        Reply(calls=[agent.read(agent.file("more.txt", "So does the hitch."))], thinking="One more."),
        Reply(DONE),
    )

    run = agent.through("Which knots hold?")

    assert run.status == 0 and DONE in run.stdout, run
    assert all(words in provider.seen.said("tool") for words in ("The bowline holds.", "So does the hitch."))
    assert len(provider.seen.images) == 1
    assert not provider.refused and not run.changes
    assert len(run.records) == len(provider.accepted) >= 3
    assert f"{len(run.records)} requests, none changed." in run.stderr
    assert any(KEY in value for value in provider.accepted[-1].headers.values())


def test_a_poisoned_conversation_fails_directly_and_works_through_fairlead(agent, provider):
    Worker(agent, steps=1)
    assert agent.direct("Remember the bowline.").status == 0
    agent.poison()
    provider.attempts.clear()

    direct = agent.direct("Go on.", resume=True)

    assert direct.status != 0 and provider.refused and not provider.accepted, direct
    provider.attempts.clear()

    run = agent.through("Go on, please.", resume=True)

    assert run.status == 0 and DONE in run.stdout, run
    assert "Remember the bowline." in provider.seen.text and len(provider.seen.calls) == 1
    assert run.changes and run.changes[0]["rule"] in run.stderr


def test_a_conversation_outlives_its_window(agent, provider):
    provider.set(window=WINDOW)
    worker = Worker(agent, steps=16, reads=5000)

    run = agent.through("Read every part.")

    # OpenCode 1 finishes the job after an overflow that it has seen, but reports the error in its status.
    expected = 1 if type(agent) is OpenCode and worker.summarised else 0
    assert run.status == expected and DONE in run.stdout and worker.left == 0, run
    assert provider.refused
    if not worker.summarised:
        assert all(record["status"] == 200 for record in run.records)
        # An overflow with no figures, at a host that we don't know, takes two controls and two retests.
        assert len(provider.refused) <= 5 and "Read every part." in provider.seen.text


def test_the_agents_own_compaction_works_when_its_request_is_too_long(agent, provider):
    """The conversation grew on a model with a large window, and goes on with a small one."""
    Worker(agent, steps=12, says=7000)
    assert agent.direct("Describe every part.").status == 0
    provider.set(window=WINDOW)
    agent.compact_at(30_000)
    provider.attempts.clear()
    worker = Worker(agent, steps=1)

    run = agent.through("Go on.", resume=True)

    assert run.status == 0 and DONE in run.stdout, run
    assert worker.summarised and SUMMARY in provider.seen.text
    sizes = {record["bytes_sent"] for record in run.records if record["ladder"]}
    if isinstance(agent, OpenCode2):
        assert not provider.refused, "it shortens its own request for a summary"
    else:
        assert len(worker.summarised[0].raw) in sizes, "the summary request was not shrunk"
