import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """Most tests wait for the store themselves."""
    monkeypatch.setattr("fairlead.proxy.mcp.recall.PAUSES", (0,))


@pytest.fixture
def connect(tmp_path):
    """The SDK's client, talking to the real `fairlead mcp` with these arguments and variables."""
    from mcp import Client, StdioServerParameters

    def start(*arguments, cwd=tmp_path, **env):
        return Client(
            StdioServerParameters(
                command=str(Path(sys.executable).with_name("fairlead")),
                args=["mcp", "--data-dir", str(tmp_path / "data"), *map(str, arguments)],
                env={"HOME": str(tmp_path), **env},
                cwd=cwd,
            )
        )

    return start
