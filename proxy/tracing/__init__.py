"""OpenTelemetry traces, which the standard OTEL_* variables switch on. Until then no library is loaded."""

import os
from typing import TYPE_CHECKING

import structlog

if TYPE_CHECKING:
    from fairlead.proxy.tracing.spans import Tracing


def start_tracing() -> "Tracing | None":
    """The variables may be meant for an agent, so one that Fairlead cannot follow does not stop it."""
    if not _is_asked_for():
        return None
    try:
        from fairlead.proxy.tracing.spans import Tracing, exporting_provider

        return Tracing(exporting_provider())
    except ImportError:
        cause = "OTEL_* variables ask for traces, but Fairlead was installed without its `otel` extra"
    except (ValueError, OSError) as error:
        cause = str(error)
    structlog.get_logger().warning("tracing_off", cause=cause)
    return None


def _is_asked_for() -> bool:
    def setting(name: str) -> str:
        return os.environ.get(f"OTEL_{name}", "").strip().lower()

    if setting("SDK_DISABLED") == "true":
        return False
    if exporters := setting("TRACES_EXPORTER"):
        return "otlp" in map(str.strip, exporters.split(","))
    return bool(setting("EXPORTER_OTLP_ENDPOINT") or setting("EXPORTER_OTLP_TRACES_ENDPOINT"))
