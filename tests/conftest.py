"""Fixtures for the whole suite."""

import contextlib
import gc
import itertools
import os
import signal

import pytest

from tests.agents.home import QUICK_START
from tests.made_up import RULES_CACHE
from tests.serving import in_process, serving
from tests.standin import Provider
from tests.standin.wire import DIALECTS, WIRES

# Without this, botocore looks for credentials at the cloud's metadata address.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_PROXY"] = os.environ["no_proxy"] = ",".join(
    filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1,localhost"])
)
# A script's background job ignores Ctrl-C, and so would every program that a test stops with it.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ |= QUICK_START | {"KF_RULE_CACHE_DIR": RULES_CACHE}
# At the usual threshold, walking the modules and the tests again and again takes a tenth of the time.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def no_config_of_the_developers(tmp_path_factory):
    """Every command would read the config file in the real home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.delenv("FAIRLEAD_CONFIG", raising=False)
        yield


@pytest.fixture
def provider():
    """A strict stand-in provider on loopback."""
    with Provider() as provider:
        yield provider


@pytest.fixture(params=DIALECTS)
def wire(request):
    """Runs the test once for each dialect, with its request builder."""
    return WIRES[request.param]


@pytest.fixture
def start_proxy(provider, tmp_path):
    """Starts Fairlead in this process, in front of the provider. Keywords are settings."""
    defaults = {"upstream": provider.url, "data_dir": tmp_path / "data"}
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(in_process(**defaults | settings))


@pytest.fixture
def proxy(start_proxy):
    return start_proxy()


@pytest.fixture
def serve(provider, tmp_path):
    """Starts the real `fairlead serve` in front of the provider, with these further arguments."""
    folders = (tmp_path / f"serve-{number}" for number in itertools.count(1))
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, env=None: stack.enter_context(
            serving(next(folders), "--upstream", provider.url, *arguments, env=env)
        )
