"""The files in deploy/ agree with the product and with each other."""

import json
import re
import tomllib

import pytest

from fairlead.proxy.cli import main
from tests.deploy.cluster import DEPLOY
from tests.proxy.gateway.support import ask


@pytest.mark.parametrize("name", sorted(str(path.relative_to(DEPLOY)) for path in DEPLOY.rglob("*.toml")))
def test_each_config_is_valid(name, monkeypatch):
    monkeypatch.setenv("LITELLM_KEY", "made-up")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    assert main(["config", "check", str(DEPLOY / name)]) == 0


@pytest.mark.parametrize(
    ("config", "name", "setting", "more"),
    [
        ("fairlead.toml", "fairlead.service", "TimeoutStopSec=", 30),
        ("fairlead.toml", "compose.yaml", "stop_grace_period: ", 30),
        ("kubernetes/fairlead.toml", "kubernetes/statefulset.yaml", "terminationGracePeriodSeconds: ", 40),
    ],
)
def test_nothing_kills_the_proxy_during_its_grace_period(config, name, setting, more):
    grace = tomllib.loads((DEPLOY / config).read_text())["grace_seconds"]
    assert int(re.search(rf"{setting}(\d+)", (DEPLOY / name).read_text())[1]) >= grace + more


def test_a_pods_spool_is_on_a_volume_that_its_successor_gets():
    folder = re.search(r"FAIRLEAD_DATA_DIR=(\S+)", (DEPLOY / "Dockerfile").read_text())[1]
    pod, claims = (DEPLOY / "kubernetes/statefulset.yaml").read_text().split("volumeClaimTemplates:")
    volume = re.search(rf"name: (\w+), mountPath: {folder} ", pod)[1]
    assert f"name: {volume}\n" in claims and f"name: {volume}\n" not in pod


@pytest.mark.parametrize("name", ["fairlead.toml", "kubernetes/fairlead.toml"])
def test_a_new_gateway_changes_nothing(name):
    assert tomllib.loads((DEPLOY / name).read_text())["mode"] == "report"


async def test_the_dashboard_and_the_alerts_ask_only_for_metrics_that_exist(proxy):
    exposed = (await ask(proxy.url, path="/metrics", method="GET")).text
    panels = json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]
    queries = " ".join(target["expr"] for panel in panels for target in panel["targets"])
    queries += (DEPLOY / "prometheus-rules.yaml").read_text()
    asked = {name.removesuffix("_bucket") for name in re.findall(r"fairlead_\w+", queries)}
    assert asked
    assert asked <= set(re.findall(r"# TYPE (\w+)", exposed))
