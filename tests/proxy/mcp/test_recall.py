import asyncio
import json
import re
import socket
from pathlib import Path

import aiohttp
import pytest

from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.originals import read_original, recent_reads
from fairlead.proxy.cli import main
from fairlead.proxy.mcp.recall import PAUSES, GatewayOriginals, LocalOriginals
from fairlead.proxy.mcp.server import recall_tool
from fairlead.proxy.records.caller import Fingerprints
from tests.proxy.mcp.support import call, error_of, images_of, text_of
from tests.sanitizers.media.samples import encode, flag, noise, pdf
from tests.serving import wait_for
from tests.standin.client import post
from tests.standin.wire import WIRES

ANTHROPIC = WIRES["anthropic"]
OUTPUT = "".join(f"row {number}: grüße, 世界\n" for number in range(2000))


@pytest.fixture
def proxy(start_proxy):
    return start_proxy(budget_tokens=1500)


async def strip(proxy, provider, wire, *turns, key="ann-key", wait=True):
    """Sends these turns ahead of a few more. Returns the refs that the model saw, once they are stored."""
    later = [each for n in range(4) for each in (wire.assistant(f"reply {n}"), wire.user(f"prompt {n}"))]
    headers = {
        name: f"Bearer {key}" if name == "authorization" else key
        for name, _ in wire.headers
        if re.search("key|auth", name)
    }
    reply = await post(proxy.url, wire, wire.request(*turns, *later), headers=headers)
    assert reply.status == 200, reply.text
    refs = re.findall(r"ref ([0-9a-f]{12})\]", provider.attempts[-1].raw.decode())
    assert refs
    database = proxy.services.audit.database
    if wait:
        await asyncio.to_thread(
            wait_for, lambda: read_original(database, refs[-1], caller=None, reader="test"), "the original"
        )
    return refs


async def strip_output(proxy, provider, *output, wire=ANTHROPIC, **options):
    return await strip(
        proxy, provider, wire, wire.user("read it"), wire.exchange("call_1", *output), **options
    )


async def recall(url, ref, key="ann-key", **arguments):
    return await call(recall_tool(lambda: GatewayOriginals(url, key)), ref=ref, **arguments)


async def test_a_cleared_output_comes_back_whole_in_pages(proxy, provider, wire):
    (ref,) = await strip_output(proxy, provider, OUTPUT, wire=wire)
    pages = [await recall(proxy.url, ref, page=page) for page in (1, 2, 3)]
    assert "".join(map(text_of, pages)) == OUTPUT
    assert "page=2" in pages[0].content[-1].text and "page=" not in pages[2].content[-1].text
    assert "its last is 3" in error_of(await recall(proxy.url, ref, page=4))


async def test_a_cleared_image_comes_back_as_a_picture(start_proxy, provider, wire):
    proxy = start_proxy(budget_tokens=700)
    (ref,) = await strip(proxy, provider, wire, wire.user("look", wire.image(encode(flag(1200, 800)))))
    (image,) = images_of(await recall(proxy.url, ref))
    assert image.tobytes() == flag(1200, 800).tobytes()


async def test_a_cleared_pdf_comes_back_as_text(proxy, provider):
    (ref,) = await strip(
        proxy, provider, ANTHROPIC, ANTHROPIC.user("read", ANTHROPIC.document(pdf("one", "two")))
    )
    assert text_of(await recall(proxy.url, ref)) == "[Page 1]\none\n\n[Page 2]\ntwo"


async def test_a_broken_image_says_why(proxy, provider):
    (ref,) = await strip(
        proxy, provider, ANTHROPIC, ANTHROPIC.user("look", ANTHROPIC.image(encode(noise())[:900]))
    )
    assert "truncated" in text_of(await recall(proxy.url, ref))


async def test_a_ref_may_come_with_its_note_and_nonsense_is_explained(proxy, provider):
    (ref,) = await strip_output(proxy, provider, OUTPUT)
    assert OUTPUT.startswith(text_of(await recall(proxy.url, f"[fairlead: cleared; ref {ref.upper()}]")))
    for nonsense in "", ref[:6], "../../healthz":
        assert "12 hexadecimal digits" in error_of(await recall(proxy.url, nonsense))


async def test_the_proxy_answers_only_the_caller_and_logs_the_read(proxy, provider):
    (ref,) = await strip_output(proxy, provider, OUTPUT)
    assert "Nothing is kept" in error_of(await recall(proxy.url, ref, key="bob-key"))
    async with aiohttp.request("GET", f"{proxy.url}/_fairlead/recall/{ref}") as reply:
        assert reply.status == 401
    assert text_of(await recall(proxy.url, ref))
    reads = recent_reads(proxy.services.audit.database, Filters(), 10)
    assert [read["caller"] for read in reads if read["reader"] == "mcp"] == [proxy.record().caller]
    assert len(provider.attempts) == 1


def local(proxy, *keys):
    database, fingerprints = proxy.services.audit.database, Fingerprints(proxy.services.settings.data_dir)
    return recall_tool(lambda: LocalOriginals.of_keys(database, fingerprints, keys))


async def test_the_local_store_answers_only_the_caller(proxy, provider):
    (ref,) = await strip_output(proxy, provider, OUTPUT)
    database = proxy.services.audit.database

    assert OUTPUT.startswith(text_of(await call(local(proxy, "other", "ann-key"), ref=ref)))
    assert "Nothing is kept" in error_of(await call(local(proxy, "bob-key"), ref=ref))
    bob = recall_tool(lambda: LocalOriginals.of_caller(database, "bob"))
    assert "Nothing is kept" in error_of(await call(bob, ref=ref))
    assert "has no key in its environment" in error_of(await call(local(proxy), ref=ref))


async def test_the_command_takes_the_caller_from_its_environment(proxy, provider, connect):
    (ref,) = await strip_output(proxy, provider, OUTPUT)

    async def ask(**env):
        async with connect(**env) as client:
            return await client.call_tool("recall", {"ref": ref})

    own, other = await asyncio.gather(
        ask(ANTHROPIC_API_KEY="ann-key"), ask(FAIRLEAD_KEY="bob-key", ANTHROPIC_API_KEY="ann-key")
    )
    assert OUTPUT.startswith(text_of(own)) and "Nothing is kept" in error_of(other)


async def test_the_snippet_in_the_docs_works_with_no_key(proxy, provider, connect):
    page = (Path(__file__).parents[3] / "docs/mcp.md").read_text()
    snippet = json.loads(re.search(r"```json\n(.+?)```", page, re.S)[1])["mcpServers"]["fairlead"]
    (ref,) = await strip_output(proxy, provider, OUTPUT)
    async with connect(*snippet["args"][1:]) as client:
        assert OUTPUT.startswith(text_of(await client.call_tool("recall", {"ref": ref})))


async def test_a_ref_is_found_the_moment_that_the_model_has_seen_it(proxy, provider, monkeypatch):
    monkeypatch.setattr("fairlead.proxy.mcp.recall.PAUSES", PAUSES)
    (ref,) = await strip_output(proxy, provider, OUTPUT, wait=False)
    assert OUTPUT.startswith(text_of(await call(local(proxy, "ann-key"), ref=ref)))


@pytest.fixture
def fairlead(tmp_path, monkeypatch, capsys):
    def fairlead(*words, **env):
        with monkeypatch.context() as patch:
            patch.setattr("os.environ", {"HOME": str(tmp_path), **env})
            return main([*words, "--data-dir", str(tmp_path / "data")]), *capsys.readouterr()

    return fairlead


async def test_behind_a_gateway_the_key_names_the_caller(start_proxy, provider, connect, fairlead, tmp_path):
    ann, bob = (json.loads(fairlead("keys", "create", name, "--json")[1])["key"] for name in ("ann", "bob"))
    route = {"upstream": provider.url, "api_key_file": tmp_path / "key"}
    route["api_key_file"].write_text("made-up")
    proxy = start_proxy(budget_tokens=1500, access="keys", routes={"main": route})
    gateway, proxy.url = proxy.url, f"{proxy.url}/main"
    (ref,) = await strip_output(proxy, provider, OUTPUT, key=ann)
    async with connect("--gateway", gateway, FAIRLEAD_KEY=ann) as client:
        assert OUTPUT.startswith(text_of(await client.call_tool("recall", {"ref": ref})))
    assert "Nothing is kept" in error_of(await recall(gateway, ref, key=bob))
    assert "401" in error_of(await recall(gateway, ref, key="ann"))


async def test_an_absent_gateway_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert f"{url} cannot be reached" in error_of(await recall(url, "0" * 12))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--gateway", "http://127.0.0.1"), "needs FAIRLEAD_KEY"),
        (("--gateway", "127.0.0.1:8787"), "the proxy's address"),
        (("--workspace", "no-such-folder"), "not a directory"),
    ],
)
def test_bad_arguments_are_explained(fairlead, arguments, words):
    status, _, errors = fairlead("mcp", *arguments, ANTHROPIC_API_KEY="ann-key")
    assert status == 2 and words in errors
