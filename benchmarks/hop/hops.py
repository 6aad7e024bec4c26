"""Starts the provider and each proxy on loopback, and reads their CPU time and memory from Linux."""

import contextlib
import http.client
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from traffic import MODEL

BUDGET_TOKENS = 180_000
# Every hop is sent it. LiteLLM alone checks it, and will not start without one.
KEY = f"sk-{secrets.token_hex(32)}"
_HERE = Path(__file__).parent
_START_SECONDS = 120
LITELLM = "litellm[proxy]==1.108.22"
LAST_RELEASE = f"git+{_HERE.resolve().parents[1].as_uri()}@1412708"

_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 8192; }}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream provider {{ server 127.0.0.1:{upstream}; keepalive 64; }}
  server {{
    listen 127.0.0.1:{port};
    client_max_body_size 0; client_body_buffer_size 4m;
    location / {{
      proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off;
    }}
  }}
}}
"""


@dataclass(frozen=True)
class Hop:
    name: str
    port: int
    pid: int
    start_seconds: float

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def cpu_seconds(self) -> float:
        """Of all its threads and child processes, those that have ended too."""
        while True:
            with contextlib.suppress(OSError):  # A child ended between two readings.
                return sum(map(_cpu_seconds, _family(self.pid)))

    def megabytes(self, peak: bool = False) -> float:
        """Resident memory, with that of its child processes."""
        pattern = rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)"
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in _family(self.pid))
        return sum(int(size) for status in statuses for size in re.findall(pattern, status)) * 1024 / 1e6


def _cpu_seconds(pid: int) -> float:
    """Its own, and that of the children that it has waited for."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    # This is the id that clock_getcpuclockid(3) gives. /proc counts only in hundredths of a second.
    return time.clock_gettime(~pid << 3 | 2) + sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _family(pid: int) -> Iterator[int]:
    yield pid
    for task in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for child in Path(f"/proc/{pid}/task/{task}/children").read_text().split():
                yield from _family(int(child))


def provider() -> AbstractContextManager[Hop]:
    port = _free_port()
    return _running("direct", port, [sys.executable, _HERE / "provider.py", port])


def bare_relay(upstream: Hop) -> AbstractContextManager[Hop]:
    port = _free_port()
    return _running("bare relay", port, [sys.executable, _HERE / "relay.py", port, upstream.url])


def fairlead(upstream: Hop, **settings: object) -> AbstractContextManager[Hop]:
    """As it comes, with the log and the SQLite audit store on, a budget, and every rule of Anthropic's."""
    program = Path(sys.executable).with_name("fairlead")
    return _serving("Fairlead", program, upstream, settings)


def last_release(upstream: Hop, program: Path) -> AbstractContextManager[Hop]:
    return _serving("last release", program, upstream, {})


def _serving(
    name: str, program: Path, upstream: Hop, settings: dict[str, object]
) -> AbstractContextManager[Hop]:
    port = _free_port()
    flags = ["--port", port, "--upstream", upstream.url, "--data-dir", "data"]
    settings = {"budget_tokens": BUDGET_TOKENS, "provider": "anthropic", **settings}
    env = {f"FAIRLEAD_{key.upper()}": str(value) for key, value in settings.items()}
    return _running(name, port, [program, "serve", *flags], env=env, ready="/readyz")


def nginx(upstream: Hop) -> AbstractContextManager[Hop]:
    if not (program := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")):
        sys.exit("nginx is not installed. Install it, or pass --without nginx.")
    port = _free_port()
    files = {"nginx.conf": _NGINX.format(port=port, upstream=upstream.port)}
    return _running("nginx", port, [program, "-p", ".", "-c", "nginx.conf"], files)


def litellm(upstream: Hop, program: Path) -> AbstractContextManager[Hop]:
    """With one model, one key, and no database or callbacks."""
    port = _free_port()
    model = {"model": f"anthropic/{MODEL}", "api_base": upstream.url, "api_key": "made-up"}
    files = {"config.yaml": json.dumps({"model_list": [{"model_name": MODEL, "litellm_params": model}]})}
    flags = ["--config", "config.yaml", "--host", "127.0.0.1", "--port", port, "--telemetry", "False"]
    # It would fetch these at its start. Whatever else it dials reaches only our provider, which refuses.
    local = (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
    )
    env = {f"LITELLM_LOCAL_{name}": "True" for name in local}
    env |= {"HTTPS_PROXY": upstream.url, "NO_PROXY": "127.0.0.1", "LITELLM_MASTER_KEY": KEY}
    return _running("LiteLLM", port, [program, *flags], files, env, "/health/liveliness")


@contextlib.contextmanager
def installed(package: str, program: str) -> Iterator[Path]:
    """A package's program, in an environment that is thrown away afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, folder], check=True)
        subprocess.run(
            ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", folder, package], check=True
        )
        yield Path(folder, "bin", program)


@contextlib.contextmanager
def _running(
    name: str,
    port: int,
    command: Sequence[object],
    files: dict[str, str] | None = None,
    env: dict[str, str] | None = None,
    ready: str = "/",
) -> Iterator[Hop]:
    with tempfile.TemporaryDirectory() as home, Path(home, "log").open("wb") as log:
        for file, content in (files or {}).items():
            Path(home, file).write_text(content)
        env = {"HOME": home, "PATH": os.environ["PATH"], **(env or {})}
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=home, env=env, stdout=log, stderr=log)
        try:
            while not _answers(port, ready):
                if process.poll() is not None or time.perf_counter() - began > _START_SECONDS:
                    sys.exit(f"{name} did not start:\n{Path(home, 'log').read_text()[-2000:]}")
                time.sleep(0.005)
            yield Hop(name, port, process.pid, time.perf_counter() - began)
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


def _answers(port: int, path: str) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status < 500
        except OSError:
            return False


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
