import json

from tests.agents.drivers import OPENCODE_PART, PICTURE, rewrite
from tests.agents.model import DONE, SUMMARY, Worker
from tests.standin import Reply, media


def test_a_foreign_image_reaches_the_model_on_resume(claude, provider):
    claude.direct("What is this?")
    claude.poison()
    session = "--resume", claude.transcript.stem

    direct = claude.direct("Look again.", *session)
    run = claude.through("Look once more.", *session)

    assert direct.status == 1 and "Input tag 'file'" in direct.stdout
    assert run.status == 0 and provider.seen.images == [PICTURE], run
    assert len(run.records) == 1 and b"prt_" not in provider.attempts[-1].raw


def test_it_sees_the_first_overflow_and_summarises(claude, provider):
    provider.set(window=40_000)
    worker = Worker(claude, steps=8, reads=5000)

    run = claude.through("Read every part.")

    assert run.status == 0 and DONE in run.stdout, run
    assert [record["status"] for record in run.records].count(400) == len(worker.summarised) >= 1
    assert SUMMARY in provider.seen.text
    # A summary is better than a cut: nothing was shrunk before it had its chance.
    first = next(index for index, record in enumerate(run.records) if record["status"] == 400)
    assert not any(record["changes"] for record in run.records[: first + 1])
    assert not run.records[-1]["changes"]


def test_told_to_shrink_it_sees_no_overflow(claude, provider):
    provider.set(window=40_000)
    worker = Worker(claude, steps=12, reads=5000)

    run = claude.through("Read every part.", options=["--on-overflow", "shrink"])

    assert run.status == 0 and DONE in run.stdout and not worker.summarised, run
    # The overflow, and its retest, which is refused for its signatures and so needs two more sends.
    assert {record["status"] for record in run.records} == {200} and len(provider.refused) <= 4


def test_it_sends_the_same_features_with_a_base_url_in_its_settings(claude, provider):
    claude.write(".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": f"{provider.url}/team"}})
    own = "--settings", json.dumps({"model": "sonnet"})

    claude.direct("Hello.", *own)
    run = claude.through("Hello.", *own, options=["--no-recall"])

    direct, through = provider.accepted
    assert len(run.records) == 1 and through.path == "/team/v1/messages"
    assert "sonnet" in through.model and any(tool.get("defer_loading") for tool in through.body["tools"])
    assert through.body | {"metadata": None} == direct.body | {"metadata": None}
    assert through.headers["anthropic-beta"] == direct.headers["anthropic-beta"]


def test_a_subscription_passes_like_a_key(claude, provider):
    del claude.env["ANTHROPIC_API_KEY"]
    claude.env["CLAUDE_CODE_OAUTH_TOKEN"] = token = "sk-ant-oat01-made-up"

    run = claude.through("Hello.")

    headers = provider.accepted[-1].headers
    assert run.status == 0 and len(run.records) == 1, run
    assert headers["authorization"] == f"Bearer {token}" and "oauth" in headers["anthropic-beta"]


def test_lasting_settings_point_it_at_a_running_proxy(claude, proxy):
    settings = claude.fairlead("env", "claude", "--url", proxy.url).stdout

    run = claude.execute("sh", "-c", f"{settings}claude -p Hello.")

    assert run.status == 0 and proxy.record().status == 200, run


def test_check_finds_the_line_and_its_copy_resumes_with_no_proxy(claude, provider):
    files = [claude.file(f"{name}.txt", f"All about {name}.") for name in ("ropes", "sails")]
    calls = [*map(claude.read, files), claude.read(claude.file("knot.jpg", media.jpeg()))]
    provider.script(Reply("Reading.", calls, thinking="Three at once."), Reply(DONE, thinking="That is all."))
    claude.direct("Read them.")
    transcript = claude.transcript
    assert "Nothing to repair." in claude.fairlead("check", transcript).stdout
    poisoned = []

    def poison(rows):
        for number, row in enumerate(rows, 1):
            if row["type"] == "user" and "All about ropes." in json.dumps(row["message"]):
                row["message"]["content"][0]["content"] = [{"type": "text", "text": "Ropes."}, OPENCODE_PART]
                poisoned.append(number)

    rewrite(transcript, poison)
    assert claude.direct("Go on.", resume=True).status == 1
    original = transcript.read_bytes()

    report = claude.fairlead("check", transcript, "--output", claude.project / "fixed.jsonl").stdout
    resumed = claude.direct("Go on.", "--resume", "fixed.jsonl")

    assert f"line {poisoned[0]}: message.content.0.content.1" in report and "1 change," in report
    assert resumed.status == 0 and PICTURE in provider.seen.images, resumed
    assert len(provider.seen.calls) == 3 and "All about sails." in provider.seen.text

    # Beside the original, the copy is a session of its own.
    report = claude.fairlead("check", transcript, "--output", transcript.parent).stdout
    assert claude.direct("Go on.", *report.split("`")[1].split()[1:]).status == 0
    assert transcript.read_bytes() == original


def test_check_reads_a_compacted_transcript_and_can_shrink_one(claude, provider):
    provider.set(window=40_000)
    worker = Worker(claude, steps=8, reads=5000)
    assert claude.direct("Read every part.").status == 0 and worker.summarised
    claude.direct("Go on.", resume=True)
    before, transcript = provider.seen, claude.transcript
    assert "Nothing to repair." in claude.fairlead("check", transcript).stdout

    claude.fairlead("check", transcript, "--budget-tokens", "2000", "--output", "small.jsonl")
    resumed = claude.direct("Go on.", "--resume", "small.jsonl")

    assert resumed.status == 0 and SUMMARY in provider.seen.text, resumed
    assert provider.seen.tokens < before.tokens - 4000
