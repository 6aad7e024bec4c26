"""A private proxy in a session of its own, which the terminal's keys and signals do not reach.

It reads its settings from stdin and answers with its origin. When stdin closes, however its parent ended,
it stops and answers with a summary.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.mcp.ticket import Ticket
from fairlead.proxy.records.private import private_dir
from fairlead.proxy.running.summary import Summary

if TYPE_CHECKING:
    from fairlead.proxy.records.record import RequestRecord

LOGS_KEPT = 20
_STOP_SECONDS = 15


class Sidecar:
    def __init__(self, settings: Settings, variables: Mapping[str, str], ticket: Ticket) -> None:
        """Returns once it listens. Raises UserError."""
        self.log = _new_log(settings.data_dir / "runs")
        with self.log.open("ab") as log:
            self._process = process = subprocess.Popen(
                # -P: the user's project may have modules named as ours are.
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, **variables},
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        assert process.stdin and process.stdout
        try:
            _send(process.stdin, (settings, ticket))
            answer = pickle.load(process.stdout)
        except (EOFError, OSError):
            answer = UserError(f"the proxy did not start. See {self.log}")
        if isinstance(answer, UserError):
            self.stop()
            raise answer
        self.origin: str = answer

    def stop(self) -> Summary | None:
        """Returns None if the proxy did not live to tell."""
        try:
            answer = self._process.communicate(timeout=_STOP_SECONDS)[0]
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
            return None
        return pickle.loads(answer) if answer else None


def _new_log(folder: Path) -> Path:
    try:
        for old in sorted(private_dir(folder).glob("*.log"))[: 1 - LOGS_KEPT]:
            old.unlink(missing_ok=True)
        log = folder / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.getpid()}.log"
        log.touch(0o600)
    except OSError as error:
        raise UserError(f"cannot write in {folder}: {error.strerror}. Choose another --data-dir.") from None
    return log


def _send(pipe: IO[bytes], value: Any) -> None:
    pickle.dump(value, pipe)
    pipe.flush()


async def _serve(settings: Settings, ticket: Ticket, parent: IO[bytes]) -> Summary:
    import asyncio

    from fairlead.proxy.runtime.app import SERVICES
    from fairlead.proxy.runtime.process import bind, origin_of, running

    summary, sockets = Summary(), bind(settings.host, settings.port)
    async with running(settings, sockets) as runner:
        services = runner.app[SERVICES]
        services.recorder.sinks.append(summary.add)
        services.recorder.sinks.append(lambda record, _: _admit(ticket, record))
        _send(parent, origin_of(sockets[0]))
        await asyncio.to_thread(sys.stdin.buffer.read)
    return summary


def _admit(ticket: Ticket, record: "RequestRecord") -> None:
    if record.conversation:
        ticket.admit(record.caller, record.conversation)


def _main() -> None:
    import asyncio

    from fairlead.proxy.records.log import configure_logging

    # Whatever else writes to stdout must not get between our answers.
    with contextlib.suppress(BrokenPipeError), open(os.dup(1), "wb") as parent:
        os.dup2(2, 1)
        configure_logging(readable=False)
        try:
            settings, ticket = pickle.load(sys.stdin.buffer)
            _send(parent, asyncio.run(_serve(settings, ticket, parent)))
        except UserError as error:
            _send(parent, error)


if __name__ == "__main__":
    _main()
