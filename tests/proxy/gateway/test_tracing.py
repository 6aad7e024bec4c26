"""Spans as an OTLP receiver gets them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fairlead.proxy.tracing.spans import Tracing
from tests.proxy.audit.support import change
from tests.proxy.audit.support import record as a_record
from tests.proxy.gateway.services import eventually, free_port
from tests.proxy.gateway.support import CLAUDE, HELD_KEY, answers

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


class Receiver(otlp_grpc.TraceServiceServicer):
    def __init__(self):
        self.batches = []

    def Export(self, request, _):
        self.batches.append(request)
        return otlp.ExportTraceServiceResponse()

    async def over_http(self, request):
        self.Export(otlp.ExportTraceServiceRequest.FromString(await request.read()), None)
        return web.Response(content_type="application/x-protobuf")

    @property
    def spans(self):
        scopes = (
            scope for batch in self.batches for each in batch.resource_spans for scope in each.scope_spans
        )
        return [span for scope in scopes for span in scope.spans]


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


@pytest.fixture(params=["http/protobuf", "grpc"])
async def receiver(request, aiohttp_server, monkeypatch):
    receiver, server = Receiver(), None
    if request.param == "grpc":
        otlp_grpc.add_TraceServiceServicer_to_server(receiver, server := grpc.server(ThreadPoolExecutor(1)))
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
    else:
        (app := web.Application()).router.add_post("/v1/traces", receiver.over_http)
        port = (await aiohttp_server(app)).port
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", request.param)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
    yield receiver
    if server:
        server.stop(0)


async def test_a_request_and_each_send_continue_the_clients_trace(receiver, start_gateway, keys, provider):
    gateway, key = start_gateway(), keys("create", "ci", "--team", "search")
    provider.set(window=3000)
    turns = [
        each for n in range(8) for each in (CLAUDE.user(f"PRIVATE {n}"), CLAUDE.assistant("word " * 600))
    ]
    body = CLAUDE.request(*turns, CLAUDE.user("PRIVATE"))
    body |= {"stream": True, "cache_control": {"type": "ephemeral"}}
    assert await answers(200, gateway.url, key, body=body, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    record = gateway.record()
    await eventually(lambda: len(receiver.spans) == len(record.attempts) + 1)

    *sends, whole = receiver.spans
    assert len(sends) > 1 and {span.trace_id.hex() for span in receiver.spans} == {TRACE}
    assert (whole.name, whole.kind, whole.parent_span_id.hex()) == (
        "POST held",
        whole.SPAN_KIND_SERVER,
        PARENT,
    )
    assert {(span.name, span.parent_span_id) for span in sends} == {(f"chat {record.model}", whole.span_id)}
    told = [each.headers["traceparent"].split("-")[2] for each in provider.attempts]
    assert told == [span.span_id.hex() for span in sends]
    assert attributes(sends[0])["error.type"] == record.attempts[0].refusal
    assert sends[0].end_time_unix_nano <= sends[1].start_time_unix_nano
    last = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": record.model,
        "gen_ai.request.stream": True,
        "gen_ai.conversation.compacted": True,
        "gen_ai.usage.cache_write.input_tokens": record.usage.cache_write_tokens,
        "gen_ai.usage.input_tokens": record.usage.input_tokens,
        "gen_ai.usage.output_tokens": record.usage.output_tokens,
    }
    assert "gen_ai.conversation.id" not in attributes(sends[-1])  # The agent named no session.
    assert attributes(sends[-1]).items() >= last.items() and "error.type" not in attributes(sends[-1])
    assert (
        attributes(whole).items()
        >= {"fairlead.team": "search", "fairlead.request_id": record.request_id}.items()
    )
    assert attributes(receiver.batches[0].resource_spans[0].resource)["service.name"] == "fairlead"
    assert not any(secret in str(receiver.batches) for secret in ("PRIVATE", "word", key, HELD_KEY))


@pytest.mark.parametrize(("mode", "lost"), [("enforce", 1), ("report", 0)])
def test_a_span_counts_only_the_losses_that_were_made(mode, lost):
    (provider := TracerProvider()).add_span_processor(SimpleSpanProcessor(kept := InMemorySpanExporter()))
    Tracing(provider).begin(a_record(change(), mode=mode), {}).end()
    assert kept.get_finished_spans()[0].attributes["fairlead.lossy_changes"] == lost


async def test_a_collector_that_is_down_holds_up_no_request_and_no_stop(serve):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
    }
    served = serve(env=env | {"OTEL_BSP_MAX_QUEUE_SIZE": "4", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2"})
    for _ in range(20):
        assert await answers(200, served.url, path="/v1/messages")
    served.process.terminate()
    assert served.process.wait(20) == 0


def test_with_nothing_switched_on_nothing_is_imported(tmp_path):
    script = """
import asyncio, sys
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.runtime.process import running
async def main():
    async with running(Settings(data_dir=sys.argv[1]), []):
        print(*sys.modules)
asyncio.run(main())"""
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_SDK_DISABLED": "true"}
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True, env=env).split()
    assert {"aiohttp", "opentelemetry", "jwt", "cryptography"} & set(loaded) == {"aiohttp"}
