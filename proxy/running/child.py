"""Runs a command as if the shell had run it: same terminal, same signals, same way of ending."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from types import FrameType

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
# A terminal sends these to its whole foreground group, so the child has had them already.
_FROM_KEYS = ("SIGINT", "SIGQUIT")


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
