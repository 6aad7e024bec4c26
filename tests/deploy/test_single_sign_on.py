"""A real OpenID Connect issuer, oauth2-proxy and nginx, before two replicas on PostgreSQL and Valkey."""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import aiohttp
import pytest
from yarl import URL

from tests.deploy.cluster import PROXY_SECRET, Cluster, adapted
from tests.deploy.programs import listening_program
from tests.postgres import postgres  # noqa: F401
from tests.proxy.gateway.conftest import valkey  # noqa: F401
from tests.proxy.gateway.services import eventually, free_port
from tests.proxy.gateway.support import HELD_KEY, HELLO, answers, ask, events

# Debian has no package of it, so a machine without micromamba cannot get it.
pytestmark = pytest.mark.skipif(not shutil.which("oauth2-proxy"), reason="needs oauth2-proxy on PATH")

PATH = "/anthropic/v1/messages"
PEOPLE = [
    {"sub": "ada", "email": "Ada@example.com", "groups": ["search"]},
    {"sub": "lea", "email": "lea@example.com", "groups": ["search", "search-leads"]},
]
# The shipped file ends with [teams.search].
CONFIG = """requests_per_minute = 3

[issuers.corp]
issuer = "{issuer}"
audience = "fairlead"
caller_claim = "email"
team_claim = "groups"
"""


def issuer(folder):
    port, users = free_port(), (f"--user-claims={json.dumps(each)}" for each in PEOPLE)
    return listening_program(
        folder, port, [Path(sys.executable).with_name("oidc-provider-mock"), "-p", port, *users]
    )


@contextlib.asynccontextmanager
async def oauth2_proxy(cluster, issuer_url):
    port, folder = free_port(), cluster.folder
    here = {
        "https://fairlead.example.com:4443": f"https://127.0.0.1:{port}",
        '":4443"': f'"127.0.0.1:{port}"',
        "https://login.example.com": issuer_url,
        "127.0.0.1:8787": f"127.0.0.1:{cluster.ports[0]}",
        "/etc/fairlead/tls/chain.pem": folder / "tls.pem",
        "/etc/fairlead/tls/key.pem": folder / "tls.pem",
    }
    (folder / "oauth2-proxy.cfg").write_text(adapted("oauth2-proxy.cfg", here))
    secrets = {"CLIENT_SECRET": "made-up", "COOKIE_SECRET": "0" * 32, "BASIC_AUTH_PASSWORD": PROXY_SECRET}
    env = {f"OAUTH2_PROXY_{name}": value for name, value in secrets.items()}
    async with listening_program(folder, port, ["oauth2-proxy", "--config", "oauth2-proxy.cfg"], env):
        yield f"https://127.0.0.1:{port}"


def browser_at(address, cluster):
    """Each address of loopback stands for a machine."""
    connector = aiohttp.TCPConnector(ssl=cluster.tls, local_addr=(address, 0))
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.CookieJar(unsafe=True))


async def sign_in(browser, front, person):
    form = await browser.get(f"{front}/oauth2/start?rd=/_fairlead/icon.svg")
    assert (await browser.post(form.url, data={"sub": person})).status == 200


async def id_token(browser, issuer_url, person):
    client = {"client_id": "fairlead", "redirect_uri": "http://127.0.0.1:1/"}
    asked = client | {"response_type": "code", "scope": "openid email profile"}
    address = URL(f"{issuer_url}/oauth2/authorize").with_query(asked)
    code = URL((await browser.post(address, data={"sub": person}, allow_redirects=False)).headers["location"])
    grant = client | {
        "grant_type": "authorization_code",
        "code": code.query["code"],
        "client_secret": "made-up",
    }
    return (await (await browser.post(f"{issuer_url}/oauth2/token", data=grant)).json())["id_token"]


async def test_people_are_who_the_company_says_and_the_provider_hears_nothing_of_it(
    tmp_path,
    provider,
    postgres,  # noqa: F811
    valkey,  # noqa: F811
):
    async with contextlib.AsyncExitStack() as stack, contextlib.AsyncExitStack() as issuer_alone:
        enter, issuer_url = (
            stack.enter_async_context,
            await issuer_alone.enter_async_context(issuer(tmp_path)),
        )
        more = CONFIG.format(issuer=issuer_url)
        cluster = await enter(
            Cluster(tmp_path, provider.url, postgres.new_database(), valkey.url, more, signs_on=True)
        )
        await cluster.start()
        one, other = (each.url for each in cluster.history)
        front = await enter(oauth2_proxy(cluster, issuer_url))
        ada, lea, stranger = [await enter(browser_at(f"127.0.0.{number}", cluster)) for number in (2, 3, 4)]
        await sign_in(ada, front, "ada")
        await sign_in(lea, front, "lea")
        token = await id_token(ada, issuer_url, "ada")

        posing = {"x-forwarded-email": "lea@example.com", "x-forwarded-groups": "search,search-leads"}
        assert (await ada.post(front + PATH, json=HELLO, headers=posing)).status == 200
        assert (await ask(one, token, PATH)).status == 200
        await issuer_alone.aclose()
        assert (await ask(other, token, PATH)).status == 200
        assert "The team 'search'" in await (await lea.post(front + PATH, json=HELLO)).text()

        # nginx and oauth2-proxy connect from one address, as does every other program on their machine.
        guessed = posing | {"x-fairlead-proxy-secret": "a-guess"}
        leaked = posing | {"x-fairlead-proxy-secret": PROXY_SECRET}
        for path, method in ((PATH, "POST"), ("/_fairlead/api/requests", "GET")):
            for headers in (posing, guessed):
                assert (await ask(other, None, path, method, headers=headers)).status == 401
            for origin in (cluster.url, other):
                assert (await stranger.request(method, origin + path, headers=leaked)).status == 401
        for path in ("/metrics", "/_fairlead/../metrics", "/anthropic/%2e%2e/metrics", "//metrics"):
            for browser, origin in ((lea, front), (stranger, cluster.url)):
                assert "fairlead_" not in await (await browser.get(URL(origin + path, encoded=True))).text()

        async def callers_seen_by(browser):
            found = await (await browser.get(f"{front}/_fairlead/api/requests")).json()
            return sorted(record["caller"] for record in found["requests"] if record["path"] == PATH)

        async def the_lead_sees_the_team():
            team = [*["corp:ada@example.com"] * 2, "web:ada@example.com", "web:lea@example.com"]
            return await callers_seen_by(lea) == team

        await eventually(the_lead_sees_the_team)
        assert await callers_seen_by(ada) == ["web:ada@example.com"]
        lying = {"authorization": f"Bearer {token}", "x-forwarded-for": "192.0.2.1"}
        page = await stranger.get(f"{cluster.url}/_fairlead/", headers=lying)
        assert "corp:ada@example.com" in await page.text()
        logins = events(*cluster.keys.options, "--action", "logged_in")
        assert [(login["actor"], login["details"]["address"]) for login in logins] == [
            ("web:lea@example.com", "127.0.0.3"),
            ("web:ada@example.com", "127.0.0.2"),
            ("corp:ada@example.com", "127.0.0.4"),
        ]

        cluster.keys("block", "corp:ADA@example.com")
        for replica in (one, other):
            await eventually(lambda url=replica: answers(403, url, token, PATH))

    usual = {"host", "accept", "accept-encoding", "user-agent", "content-type", "content-length", "cdn-loop"}
    assert len(provider.attempts) == 3
    for sent in provider.attempts:
        assert {k.lower(): v for k, v in sent.headers.items() if k.lower() not in usual} == {
            "x-api-key": HELD_KEY
        }
