import os
import socket

import pytest

from tests.agents.drivers import DRIVERS

# Such as TEST_AGENTS="claude codex", or "all".
ASKED = os.environ.get("TEST_AGENTS", "").replace(",", " ").split()
CHOSEN = list(DRIVERS) if ASKED == ["all"] else [name for name in ASKED if name not in ("pi", "ai-sdk")]


def pytest_generate_tests(metafunc):
    """A test that takes `agent` runs with each chosen one. It may also ask for one by name."""
    if "agent" in metafunc.fixturenames:
        metafunc.parametrize("agent", CHOSEN or [None], indirect=True)


def pytest_collection_modifyitems(config, items):
    unwanted = [
        item for item in items if (set(DRIVERS) - set(CHOSEN)) & set(getattr(item, "fixturenames", ()))
    ]
    if CHOSEN and unwanted:
        config.hook.pytest_deselected(items=unwanted)
        items[:] = [item for item in items if item not in unwanted]


@pytest.fixture
def dead_end():
    """An HTTPS_PROXY that refuses every connection, so that nothing an agent sends can leave the machine."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


@pytest.fixture
def drive(provider, tmp_path, dead_end):
    def drive(name):
        if not CHOSEN:
            pytest.skip("real agents are opt-in: run tests/agents/install, and set TEST_AGENTS=all")
        assert (DRIVERS[name].programs / name).exists(), f"run: tests/agents/install {name}"
        return DRIVERS[name](provider, tmp_path, dead_end)

    return drive


@pytest.fixture
def agent(request, drive):
    return drive(request.param)


@pytest.fixture
def claude(drive):
    return drive("claude")


@pytest.fixture
def codex(drive):
    return drive("codex")


@pytest.fixture
def opencode(drive):
    return drive("opencode")


@pytest.fixture
def opencode2(drive):
    return drive("opencode2")


@pytest.fixture
def gemini(drive):
    return drive("gemini")
