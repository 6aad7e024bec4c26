"""Fixtures for the whole suite."""

import os

import pytest

from tests.standin import Provider
from tests.standin.wire import DIALECTS, WIRES

# Without this, botocore looks for credentials at the cloud's metadata address.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture
def provider():
    """A strict stand-in provider on loopback."""
    with Provider() as provider:
        yield provider


@pytest.fixture(params=DIALECTS)
def wire(request):
    """Runs the test once for each dialect, with its request builder."""
    return WIRES[request.param]
