"""A span for each request and one for each send. Attributes come from the record, so none is content.

A thread of the SDK's sends them over OTLP. Its queue is bounded, and drops spans when it is full.
"""

import os
import time
from collections.abc import Mapping, MutableMapping
from importlib.metadata import version
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from fairlead.proxy.records.record import Attempt, RequestRecord

# The conventions' names for a provider, or failing that for the owner of the API that is spoken.
_PROVIDERS = {
    "anthropic": "anthropic",
    "openai": "openai",
    "chat": "openai",
    "responses": "openai",
    "azure": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
}
# By the path's ending. The first match wins.
_OPERATIONS = (
    (
        ("count_tokens", "input_tokens", "count-tokens", "counttokens", "count-tokens:rawpredict"),
        "count_tokens",
    ),
    (("generatecontent",), "generate_content"),
    (("/embeddings", "embedcontent", "embedcontents"), "embeddings"),
    (("/chat/completions",), "chat"),
    (("/completions",), "text_completion"),
)
_W3C = TraceContextTextMapPropagator()


class Tracing:
    def __init__(self, provider: TracerProvider) -> None:
        self._provider, self._tracer = provider, provider.get_tracer("fairlead")

    def begin(self, record: RequestRecord, headers: Mapping[str, str]) -> "RequestTrace":
        return RequestTrace(self._tracer, record, _W3C.extract(headers, Context()))

    def close(self) -> None:
        """Sends what is left. It blocks while the collector is silent."""
        self._provider.shutdown()


class RequestTrace:
    def __init__(self, tracer: Tracer, record: RequestRecord, parent: Context) -> None:
        self._tracer, self._record = tracer, record
        self._span = tracer.start_span(record.method, parent, SpanKind.SERVER)
        self._sends: list[tuple[Span, int]] = []

    def send(self, url: URL, provider: str | None, headers: MutableMapping[str, str] | None) -> None:
        """Starts the span of the record's newest attempt, and names it in `headers` if they are given."""
        record, started = self._record, time.time_ns()
        operation = _operation(record)
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _PROVIDERS.get(provider or record.dialect or "", provider),
            "gen_ai.request.model": record.model,
            "gen_ai.conversation.id": record.session,
            "server.address": url.host,
            "server.port": url.port,
            "http.request.resend_count": len(self._sends) or None,
        }
        name = " ".join(filter(None, (operation or record.method, _plain(record.model))))
        parent = set_span_in_context(self._span, Context())
        span = self._tracer.start_span(name, parent, SpanKind.CLIENT, _given(attributes), start_time=started)
        self._sends.append((span, started))
        if headers is not None:
            _W3C.inject(headers, set_span_in_context(span, Context()))

    def end(self, reply_type: str = "") -> None:
        is_streamed = reply_type in ("text/event-stream", "application/vnd.amazon.eventstream")
        record = self._record
        for (span, started), attempt in zip(self._sends, record.attempts, strict=False):
            if attempt is record.attempts[-1]:
                # The last send lasts until its reply has been relayed.
                _end_send(span, attempt, _outcome_error(record), _of_last_send(record, is_streamed), None)
            else:
                _end_send(span, attempt, None, {}, started + int(attempt.duration_ms * 1e6))
        if self._span.is_recording():
            self._span.update_name(f"{record.method} {record.route}".strip())
            self._span.set_attributes(_given(_of_request(record)))
            failed = (record.status or 0) >= 500
            _mark(self._span, _outcome_error(record) or (str(record.status) if failed else None))
        self._span.end()


def _end_send(span: Span, attempt: Attempt, error: str | None, more: dict[str, Any], at: int | None) -> None:
    sizes = {"http.response.status_code": attempt.status, "http.request.body.size": attempt.bytes_sent}
    span.set_attributes(_given(sizes | more))
    refused = attempt.refusal or (str(attempt.status) if (attempt.status or 0) >= 400 else None)
    _mark(span, refused or error)
    span.end(at)


def _of_request(record: RequestRecord) -> dict[str, Any]:
    lossy = sum(change.lossy for change in record.changes)
    return {
        "http.request.method": record.method,
        "http.response.status_code": record.status,
        "url.path": record.path,
        "gen_ai.request.model": record.model,
        "gen_ai.conversation.id": record.session,
        "fairlead.conversation": record.conversation,
        "fairlead.request_id": record.request_id,
        "fairlead.route": record.route or None,
        "fairlead.caller": record.caller,
        "fairlead.team": record.team,
        "fairlead.mode": record.mode,
        "fairlead.outcome": record.outcome,
        "fairlead.changes": len(record.changes),
        "fairlead.lossy_changes": 0 if record.mode == "report" else lossy,
        "fairlead.rules": sorted({change.rule for change in record.changes}) or None,
    }


def _of_last_send(record: RequestRecord, is_streamed: bool) -> dict[str, Any]:
    # The conventions leave out a flag that is false, and a cache figure that is zero.
    was_shrunk = record.mode != "report" and record.ladder and record.ladder.rungs
    attributes: dict[str, Any] = {
        "gen_ai.request.stream": is_streamed or None,
        "gen_ai.conversation.compacted": True if was_shrunk else None,
    }
    if usage := record.usage:
        attributes |= {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
        }
    return attributes


def _operation(record: RequestRecord) -> str | None:
    path = record.path.lower().rstrip("/")
    named = (operation for endings, operation in _OPERATIONS if path.endswith(endings))
    return next(named, "chat" if record.dialect else None) if record.method == "POST" else None


def _outcome_error(record: RequestRecord) -> str | None:
    return None if record.outcome in ("relayed", "rejected", "client_left") else record.outcome


def _mark(span: Span, error: str | None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)


def _given(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in attributes.items() if value is not None}


def _plain(value: Any) -> Any:
    """A client chooses some texts, and half a surrogate pair in one would cost the whole batch."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def exporting_provider() -> TracerProvider:
    """Raises ValueError for a variable that it cannot follow."""
    ours = Resource.create({"service.name": "fairlead", "service.version": version("fairlead")})
    # At exit the SDK would wait for a collector that is down.
    provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(_exporter()))
    return provider


def _exporter() -> SpanExporter:
    variables = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    protocol = next(filter(None, map(os.environ.get, variables)), "http/protobuf").strip()
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    if protocol == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    raise ValueError(f"the OTLP protocol must be http/protobuf or grpc, not {protocol!r}")
