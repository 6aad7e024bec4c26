from fairlead.budget.report import LadderReport
from fairlead.proxy.engine.workspace import Lru
from fairlead.proxy.gateway.metrics import MAX_SERIES, Metrics
from fairlead.proxy.records.novelty import Novelty
from fairlead.proxy.records.record import Attempt, RequestRecord
from fairlead.sanitizers.apis.api import Usage
from fairlead.sanitizers.model.changes import Original
from tests.proxy.gateway.support import CLAUDE, HELLO, answers, ask, metric, samples, total
from tests.standin.refusal import Refusal

CLEARED = Original.of("output").change("clear-tool-outputs", "cleared", True, "messages.1", "over budget")


def record(**fields):
    fields = {"route": "claude", "status": 200, "attempts": [Attempt(status=200)], **fields}
    return RequestRecord(request_id="r", time=0, method="POST", **{"path": "/v1/messages", **fields})


def scrape(*records):
    metrics = Metrics()
    for each in records:
        metrics.observe(each, Novelty(Lru(1 << 20)).tally(each))
    return metrics.render().decode()


def test_a_record_becomes_figures():
    text = scrape(
        record(
            team="search",
            added_ms=3,
            changes=(CLEARED, CLEARED),
            ladder=LadderReport(100, 500, 80, 2000, 320, False, ()),
            attempts=[Attempt(status=400, refusal="overflow"), Attempt(status=200)],
            usage=Usage(input_tokens=80, output_tokens=5, cache_read_tokens=60),
        ),
        record(status=400, added_ms=30, attempts=[Attempt(status=400, refusal="overflow")]),
        record(status=429, outcome="rejected", attempts=[]),
    )
    assert total(text, "fairlead_requests_total", route="claude") == 3
    assert total(text, "fairlead_requests_total", status="429", outcome="rejected") == 1
    assert total(text, "fairlead_changes_total", rule="clear-tool-outputs", lossy="true") == 2
    assert total(text, "fairlead_recoveries_total", refusal="overflow", result="recovered") == 1
    assert total(text, "fairlead_recoveries_total", refusal="overflow", result="failed") == 1
    assert total(text, "fairlead_tokens_total", team="search", kind="cache_read") == 60
    assert total(text, "fairlead_tokens_cut_total") == 420
    assert total(text, "fairlead_added_latency_seconds_bucket", le="0.005") == 1
    assert total(text, "fairlead_added_latency_seconds_count") == 2


async def test_a_closed_or_capped_account_is_a_dead_credential(gateway, keys, provider):
    key = keys("create", "ci")
    provider.script(
        Refusal("This organization has been disabled."),
        Refusal("You have reached your specified API usage limits."),
        Refusal("You have reached your specified workspace API usage limits."),
        Refusal("Your account is not active, please check your billing details on our website.", 429),
        Refusal("This request would exceed your organization's rate limit.", 429),
    )
    for _ in range(5):
        await ask(gateway.url, key)
    gateway.record(5)
    assert await metric(gateway.url, "fairlead_harm_total", cause="credential_refused") == 4


def test_what_is_only_reported_is_no_edit():
    both = CLEARED, Original.of("").change("secret", "repaired", False, "system", "jwt")
    for fields, made in (({"mode": "report"}, "secret"), ({"notes": ["secrets_not_masked"]}, CLEARED.rule)):
        text = scrape(record(changes=both, **fields))
        assert total(text, "fairlead_changes_total") == total(text, "fairlead_changes_total", rule=made) == 1


async def test_series_start_at_zero_and_report_mode_says_what_would_be_lost(start_gateway, keys):
    gateway = start_gateway(mode="report", budget_tokens=2000, teams={"pilot": {"mode": "enforce"}})
    fresh = samples((await ask(gateway.url, path="/metrics", method="GET")).text)
    steps = [message for step in range(8) for message in CLAUDE.exchange(f"toolu_{step}", "word " * 500)]
    long = CLAUDE.request(CLAUDE.user("Read every file."), steps)
    for key in (keys("create", "ada", "--team", "pilot"), keys("create", "bob")):
        for body in (HELLO, long):
            assert await answers(200, gateway.url, key, body=body)
    gateway.record(4)
    text = (await ask(gateway.url, path="/metrics", method="GET")).text

    for team, mode in (("pilot", "enforce"), ("", "report")):
        for changed in ("no", "lossy"):
            labels = {"route": "held", "team": team, "mode": mode, "changed": changed, "result": "ok"}
            assert [sample.value for sample in fresh if sample.labels == labels] == [0]
            assert total(text, "fairlead_results_total", **labels) == 1
    for name in ("changes_total", "tokens_cut_total"):
        assert total(text, f"fairlead_reported_{name}") == total(text, f"fairlead_{name}") > 0


def test_nothing_that_a_client_chooses_makes_a_series():
    varied = [record(model=f"m{n}", path=f"/{n}", caller=f"c{n}", conversation=f"v{n}") for n in range(50)]
    assert len(samples(scrape(*varied))) == len(samples(scrape(varied[0])))


def test_series_past_the_cap_are_counted_as_other():
    text = scrape(*(record(team=f"t{n}", usage=Usage(input_tokens=1)) for n in range(MAX_SERIES + 30)))
    assert text.count("fairlead_tokens_total{") == MAX_SERIES + 1
    assert total(text, "fairlead_tokens_total", team="other") == 30
