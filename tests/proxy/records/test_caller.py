from concurrent.futures import ThreadPoolExecutor

import pytest

from fairlead.proxy.records.caller import Fingerprints
from fairlead.proxy.wire.credentials import caller_credential


@pytest.mark.parametrize(
    ("headers", "query"),
    [
        ({"x-api-key": "KEY"}, ""),
        ({"api-key": "KEY"}, ""),
        ({"x-goog-api-key": "KEY"}, ""),
        ({"authorization": "Bearer KEY"}, ""),
        ({"authorization": "AWS4-HMAC-SHA256 Credential=KEY/20260101/us-east-1/bedrock, Signature=1f"}, ""),
        ({}, "key=KEY"),
        ({}, "api-version=1&api-key=KEY"),
        ({}, "access_token=K%45Y"),
    ],
)
def test_a_credential_is_found_wherever_an_sdk_puts_it(headers, query):
    fingerprints = Fingerprints()
    assert (
        fingerprints.of(caller_credential(headers, query))
        == fingerprints.of("KEY")
        != fingerprints.of("OTHER")
    )
    assert fingerprints.of(caller_credential({}, "")) == "anonymous"


def test_workers_that_start_together_share_a_private_salt(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        names = set(pool.map(lambda _: Fingerprints(tmp_path / "one").of("KEY"), range(8)))
    assert len(names) == 1 and Fingerprints(tmp_path / "two").of("KEY") not in names
    assert [file.stat().st_mode & 0o777 for file in (tmp_path / "one").iterdir()] == [0o600]
