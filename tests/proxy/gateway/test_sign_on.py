"""Tokens and identity headers in place of a key."""

import asyncio
import base64
import time

import aiohttp
import pytest

from fairlead.proxy.gateway import tokens as signing_keys
from tests.proxy.gateway.issuer import new_key
from tests.proxy.gateway.services import eventually, free_port
from tests.proxy.gateway.support import HELD_KEY, answers, ask, events, log_in, look, metric

SECRET = "a-made-up-proxy-secret"
PROVEN = {"x-fairlead-proxy-secret": SECRET}
PROXY = {
    "addresses": ["127.0.0.1"],
    "caller_header": "X-Person",
    "groups_header": "X-Roles",
    "secret_env": "DOOR_SECRET",
}
YEAR = 365 * 86_400


@pytest.fixture(autouse=True)
def door_secret(monkeypatch):
    monkeypatch.setenv("DOOR_SECRET", SECRET)


async def test_a_token_names_its_caller_and_team_and_goes_no_further(start_gateway, issuer, provider):
    corp = issuer.settings(caller_claim="email", team_claim="org.team", token_header="X-Assertion")
    gateway = start_gateway(issuers={"corp": corp})
    token = issuer.token(email="ada@example.com", org={"team": "search"})
    places = [{name: token} for name in ("x-api-key", "x-fairlead-key", "x-assertion")]
    places += [{"authorization": f"Bearer {token}", "x-mine": f"a {token}"}]
    for route in ("held", "own"):
        for headers in places:
            assert await answers(200, gateway.url, path=f"/{route}/v1/messages", headers=headers)
        assert await answers(200, gateway.url, path=f"/{route}/v1/messages?key={token}")
    gateway.record(10)
    assert {(each.caller, each.team) for each in gateway.records} == {("corp:ada@example.com", "search")}
    assert token not in str([(list(each.headers.items()), each.query) for each in provider.attempts])
    assert provider.attempts[0].headers["x-api-key"] == HELD_KEY
    assert token not in str(gateway.log)


async def test_a_bad_token_opens_nothing(start_gateway, issuer, provider):
    issuer.keys["rsa"] = new_key("RS256")
    gateway = start_gateway(issuers={"corp": issuer.settings(caller_claim="email")})

    def token(**changes):
        return issuer.token(**{"email": "ada@example.com", **changes})

    head, _, signature = token().split(".")
    bad = {
        "forged": token(key=new_key()),
        "forged under an unknown id": token(kid="other", key=new_key()),
        "forged with no id": token(kid=None, key=new_key()),
        "signed as another type of key": token(kid="rsa", key=new_key()),
        "altered": f"{head}.{token(email='eve@example.com').split('.')[1]}.{signature}",
        "expired": token(exp=time.time() - 1),
        "never expiring": token(exp=None),
        "valid for ten years": token(exp=time.time() + 10 * YEAR),
        "in the last hour of ten years": token(iat=time.time() - 10 * YEAR),
        "expiring at no number": token(exp="nan"),
        "a logout token, by its type": token(typ="logout+jwt"),
        "a logout token, by its media type": token(typ="application/Logout+JWT"),
        "a logout token, by its claim": token(
            events={"http://schemas.openid.net/event/backchannel-logout": {}}
        ),
        "not yet valid": token(nbf=time.time() + 600),
        "wrong audience": token(aud="another-service"),
        "no audience": token(aud=None),
        "another issuer": token(iss="https://issuer.invalid"),
        "alg none": token(algorithm="none"),
        "a shared secret": token(algorithm="HS256", key="x" * 32),
        "an algorithm that is not listed": token(kid="rsa", algorithm="RS256"),
        "no name": token(email=None),
        "an unprintable name": token(email="ada\n"),
        "an unverified name": token(email_verified=False),
    }
    for why, each in bad.items():
        for route in ("held", "own"):
            for header in ("x-api-key", "x-fairlead-key"):
                assert await answers(
                    401, gateway.url, path=f"/{route}/v1/messages", headers={header: each}
                ), why
    assert not provider.attempts
    assert "has expired" in (await ask(gateway.url, bad["expired"])).text
    assert await answers(200, gateway.url, token(kid=None, key=issuer.keys["one"]))
    assert await answers(200, gateway.url, token(typ="at+jwt", iat=time.time(), exp=time.time() + 86_400))


async def test_a_signing_key_works_only_with_its_own_algorithm(start_gateway, issuer):
    issuer.keys = dict.fromkeys(("bound", "free"), new_key("RS256"))
    issuer.declared["bound"] = "RS256"
    gateway = start_gateway(issuers={"corp": issuer.settings(algorithms=["RS256", "PS512"])})
    for kid, algorithm, status in (("bound", "RS256", 200), ("bound", "PS512", 401), ("free", "PS512", 200)):
        assert await answers(status, gateway.url, issuer.token(kid, algorithm=algorithm))


async def test_an_expired_token_is_recorded_under_the_name_that_it_verifiably_had(start_gateway, issuer):
    gateway = start_gateway(issuers={"corp": issuer.settings(team_claim="team")})
    for age in (5, 5000):
        assert await answers(401, gateway.url, issuer.token(team="ads", exp=time.time() - age))
    assert await answers(401, gateway.url, issuer.token(team="ads", exp=time.time() - 5, key=new_key()))
    gateway.record(3)
    *expired, forged = [(record.caller, record.team, record.notes) for record in gateway.records]
    assert expired == [("corp:ada", "ads", ["token_expired"])] * 2
    assert "ada" not in forged[0] and forged[1:] == (None, ["token_invalid"])
    assert not await log_in(gateway.url, issuer.token(exp=time.time() - 5))


async def test_a_blocked_person_gets_in_nowhere(start_gateway, issuer, keys, tmp_path, monkeypatch):
    settings = {
        "issuers": {"corp": issuer.settings(admin_groups=["auditors"])},
        "auth_proxies": {"door": PROXY},
        "access": "open",
    }
    gateway, ada = start_gateway(**settings), issuer.token(sub="ada@example.com", groups=["auditors"])
    session = await log_in(gateway.url, ada)
    keys("block", "door:bob")
    keys("block", "corp:Ada@Example.com"), keys("block", "corp:ada@example.com")
    await eventually(lambda: answers(403, gateway.url, ada))

    for token in (ada, issuer.token(sub="ADA@EXAMPLE.COM")):
        for path in ("/held/v1/messages", "/own/v1/messages"):
            assert "is blocked" in (await ask(gateway.url, token, path)).text
        assert (await look(gateway.url, secret=token)).status == 401
        assert not await log_in(gateway.url, token)
    assert (await look(gateway.url, headers=session)).status == 401
    assert await answers(403, gateway.url, headers={"x-person": "bob"} | PROVEN)
    assert await answers(200, gateway.url, issuer.token(sub="eve@example.com"))
    assert "blocked" in keys("list")

    with monkeypatch.context() as outage:
        outage.setenv("FAIRLEAD_DATABASE_URL", f"postgresql://nobody@127.0.0.1:{free_port()}/none")
        assert await answers(403, start_gateway(**settings).url, ada)
        assert await answers(503, start_gateway(**settings, data_dir=tmp_path / "empty").url, ada)

    keys("unblock", "corp:ADA@example.com")
    await eventually(lambda: answers(200, gateway.url, ada))
    told = [
        (event["action"], event["subject"]) for event in events(*keys.options) if "block" in event["action"]
    ]
    assert told == [
        ("caller_blocked", "door:bob"),
        ("caller_blocked", "corp:ada@example.com"),
        ("caller_unblocked", "corp:ada@example.com"),
    ]


async def test_only_an_address_is_the_same_in_another_letter_case(start_gateway, issuer):
    gateway = start_gateway(issuers={"Corp": issuer.settings()})
    for name in ("Kim@Example.com", "\N{KELVIN SIGN}im@example.com", "AbC123"):
        assert await answers(200, gateway.url, issuer.token(sub=name))
    gateway.record(3)
    callers = [record.caller for record in gateway.records]
    assert callers == ["Corp:kim@example.com", "Corp:\N{KELVIN SIGN}im@example.com", "Corp:AbC123"]


async def test_a_token_for_the_provider_passes_beside_our_own(start_gateway, issuer, provider):
    gateway, theirs = start_gateway(issuers={"corp": issuer.settings()}), issuer.token(aud="provider")
    assert await answers(
        200, gateway.url, theirs, "/own/v1/messages", headers={"x-fairlead-key": issuer.token()}
    )
    assert provider.attempts[0].headers["x-api-key"] == theirs


async def test_a_new_signing_key_works_at_once_and_a_withdrawn_one_stops(start_gateway, issuer, monkeypatch):
    monkeypatch.setattr(signing_keys, "RENEW_SECONDS", 1)
    gateway, old = start_gateway(issuers={"corp": issuer.settings()}), issuer.token()
    assert await answers(200, gateway.url, old)
    issuer.keys["two"] = new_key()
    assert await answers(200, gateway.url, issuer.token("two"))
    del issuer.keys["one"]
    await eventually(lambda: answers(401, gateway.url, old))


async def test_many_unknown_signing_keys_make_few_fetches(start_gateway, issuer, monkeypatch):
    monkeypatch.setattr(signing_keys, "GAP_SECONDS", 0.5)
    gateway, key = start_gateway(issuers={"corp": issuer.settings()}), new_key()
    tokens = [issuer.token(f"kid{number}", key) for number in range(50)]
    assert all(await asyncio.gather(*(answers(401, gateway.url, each) for each in tokens)))
    assert issuer.fetches <= 10


async def test_known_signing_keys_outlast_the_issuer_and_a_restart(start_gateway, issuer, tmp_path):
    settings = {"issuers": {"corp": issuer.settings()}}
    running = start_gateway(**settings)
    assert await answers(200, running.url, issuer.token())
    issuer.down = True
    for gateway in (running, start_gateway(**settings)):
        assert await answers(503, gateway.url, issuer.token("two", new_key()))
        assert await answers(200, gateway.url, issuer.token())
        assert await metric(gateway.url, "fairlead_issuer_down") == 1
    newcomer = start_gateway(**settings, data_dir=tmp_path / "empty")
    assert await answers(503, newcomer.url, issuer.token())
    issuer.down = False
    await eventually(lambda: answers(200, newcomer.url, issuer.token()))


async def test_a_proxy_is_believed_and_its_headers_go_no_further(start_gateway, provider):
    proxy = PROXY | {"team_header": "X-Roles", "allowed_groups": ["staff"], "allowed_routes": ["own"]}
    gateway = start_gateway(auth_proxies={"door": proxy}, teams={"ads": {}, "search": {}})
    ada, own = {"x-person": "ada", "x-roles": "staff, search", "cookie": "sso=1"} | PROVEN, "/own/v1/messages"
    assert await answers(200, gateway.url, "its-own", own, headers=ada)
    assert (gateway.record().caller, gateway.record().team) == ("door:ada", "search")
    assert not any(name in provider.attempts[0].headers for name in ada)
    assert await answers(401, gateway.url, path=own)
    async with aiohttp.request(
        "POST", gateway.url + own, headers=[*ada.items(), ("x-person", "eve")]
    ) as twice:
        assert twice.status == 401
    assert await answers(403, gateway.url, headers=ada)
    assert await answers(403, gateway.url, path=own, headers=ada | {"x-roles": "guests"})
    assert await answers(403, gateway.url, path=own, headers=ada | {"sec-fetch-site": "cross-site"})
    assert len(provider.attempts) == 1


@pytest.mark.parametrize("path", ["/held/v1/messages", "/own/v1/messages", "/_fairlead/api/requests"])
async def test_identity_headers_from_another_address_count_for_nothing(start_gateway, provider, path):
    gateway = start_gateway(auth_proxies={"door": PROXY | {"addresses": ["127.0.0.2/31"]}})
    headers = {"x-person": "ada", "x-forwarded-for": "127.0.0.2", "x-real-ip": "127.0.0.2"} | PROVEN
    assert await answers(401, gateway.url, path=path, headers=headers)
    assert not provider.attempts


async def test_nobody_passes_for_a_key_or_for_another_sources_caller(start_gateway, issuer, keys):
    gateway = start_gateway(issuers={"corp": issuer.settings()}, auth_proxies={"door": PROXY})
    for credential in (keys("create", "ada"), issuer.token(), issuer.token(sub="door:ada")):
        assert await answers(200, gateway.url, credential)
    for name in ("ada", "corp:ada"):
        assert await answers(200, gateway.url, headers={"x-person": name} | PROVEN)
    gateway.record(5)
    callers = [each.caller for each in gateway.records]
    assert callers == ["ada", "corp:ada", "corp:door:ada", "door:ada", "door:corp:ada"]


async def test_a_proxys_address_is_not_enough_and_its_secret_goes_no_further(start_gateway, provider, keys):
    gateway, ada = start_gateway(auth_proxies={"door": PROXY}), {"x-person": "ada"}

    def basic(pair):
        return {"authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}

    guesses = [{"x-fairlead-proxy-secret": guess} for guess in ("", SECRET[:-1], SECRET + "x", "é")]
    for guess in ({}, *guesses, basic("ada:"), basic(f"{SECRET}:x"), {"authorization": "Basic é="}):
        assert await answers(401, gateway.url, headers=ada | guess)
        assert (await look(gateway.url, headers=ada | guess)).status == 401
    assert not provider.attempts

    for proof in (PROVEN, basic(f"urn:ada:{SECRET}")):
        for key in ({}, {"x-fairlead-key": keys("create", f"key-{len(provider.attempts)}")}):
            assert await answers(200, gateway.url, path="/own/v1/messages", headers=ada | proof | key)
            assert not proof.keys() & {name.lower() for name in provider.attempts[-1].headers}
        assert await answers(404, gateway.url, path="/metrics", method="GET", headers=ada | proof)


@pytest.mark.parametrize(
    ("trusted", "address"),
    [([], "127.0.0.1"), (["127.0.0.1"], "10.0.0.7"), (["127.0.0.1", "10.0.0.0/8"], "203.0.113.9")],
)
async def test_a_login_has_the_address_that_a_configured_proxy_gives(
    start_gateway, issuer, keys, trusted, address
):
    gateway = start_gateway(issuers={"corp": issuer.settings()}, trusted_proxies=trusted)
    await look(
        gateway.url, secret=issuer.token(), headers={"x-forwarded-for": "192.0.2.1, 203.0.113.9, 10.0.0.7"}
    )
    await look(gateway.url, secret=issuer.token(sub="eve"), headers={"x-forwarded-for": "<no address>"})
    assert [event["details"]["address"] for event in events(*keys.options)] == [address, "127.0.0.1"]
