"""The two processes of a run: the user's command in the foreground, and a private proxy beside it.

The command runs as if the shell had run it, with the same terminal, signals and way of ending. The proxy is
in a session of its own, which the terminal's keys and signals do not reach. It reads its settings from stdin
and answers with its origin. When stdin closes, however its parent ended, it stops and answers with a summary.
"""

import asyncio
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import IO, TYPE_CHECKING, Any

from fairlead.proxy.children import start_quickly
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.mcp import Ticket
from fairlead.proxy.records.private import private_dir

# The proxy's process imports what is heavy only after `start_quickly`.
if TYPE_CHECKING:
    from fairlead.proxy.config.settings import Settings

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
# A terminal sends these to its whole foreground group, so the child has had them already.
_FROM_KEYS = ("SIGINT", "SIGQUIT")
LOGS_KEPT = 20
_STOP_SECONDS = 15


def run_child(command: Sequence[str], env: Mapping[str, str]) -> int:
    """Returns the exit status, or minus the signal that ended it. Raises OSError if it cannot start."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: FrameType | None) -> None:
        if child is None:
            early.append(number)
        elif not (signal.Signals(number).name in _FROM_KEYS and _in_foreground()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(child.pid, number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    # What we were told to ignore, as by nohup, the child inherits as ignored.
    before = {
        number: signal.signal(number, pass_on)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        # Descriptors that the shell gave us, as in `<(...)`, are meant for the child.
        child = subprocess.Popen(command, env=env, close_fds=False)
        for number in early:
            child.send_signal(number)
        return _wait(child)
    finally:
        for number, handler in before.items():
            # People press Ctrl-C until the prompt is back. That must not cost them the status or the summary.
            signal.signal(number, signal.SIG_IGN if number == signal.SIGINT else handler)


def end_like(status: int) -> int:
    """A shell stops a loop only if its command died of the signal, and not if it exited with 130."""
    if status >= 0 or sys.platform == "win32":
        return status
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
    return 128 - status


def _wait(child: subprocess.Popen[bytes]) -> int:
    if sys.platform == "win32":
        return child.wait()
    # Ctrl-Z stops us through the child, so that the shell waits until the child has put the terminal right.
    stopping = signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    try:
        while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
            # With no terminal, whoever stopped the child will resume the child alone.
            if _in_foreground():
                os.kill(os.getpid(), signal.SIGSTOP)
                os.kill(child.pid, signal.SIGCONT)
    finally:
        signal.signal(signal.SIGTSTP, stopping)
    child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode


def _in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


class Sidecar:
    def __init__(self, settings: "Settings", variables: Mapping[str, str], ticket: Ticket) -> None:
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

    def stop(self) -> list[str] | None:
        """Returns the summary, empty if no request came, or None if the proxy did not live to tell."""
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


async def _serve(parent: IO[bytes]) -> None:
    from fairlead.proxy.records.log import configure_logging
    from fairlead.proxy.running.summary import Summary
    from fairlead.proxy.runtime.app import SERVICES
    from fairlead.proxy.runtime.ports import bind, origin_of
    from fairlead.proxy.runtime.process import running

    configure_logging(readable=False)
    settings, ticket = pickle.load(sys.stdin.buffer)
    summary, sockets = Summary(), bind(settings.host, settings.port)
    async with running(settings, sockets) as runner:
        sinks = runner.app[SERVICES].recorder.sinks
        sinks += [summary.add, lambda record, _: ticket.admit(record.caller, record.conversation)]
        _send(parent, origin_of(sockets[0]))
        await asyncio.to_thread(sys.stdin.buffer.read)
    _send(parent, summary.lines(settings.mode == "report") if summary.requests else [])


if __name__ == "__main__":
    start_quickly()
    # Whatever else writes to stdout must not get between our answers.
    with contextlib.suppress(BrokenPipeError), open(os.dup(1), "wb") as parent:
        os.dup2(2, 1)
        try:
            asyncio.run(_serve(parent))
        except UserError as error:
            _send(parent, error)
