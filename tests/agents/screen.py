"""`fairlead` in a terminal, for what an agent shows only there."""

import os
import pty
import re
import select
import signal
import subprocess
import termios
import time

from tests.agents.home import FAIRLEAD

_ESCAPES = re.compile(r"\x1b(\[[0-9;?<>=$ ]*[a-zA-Z]|\][^\x07\x1b]*(\x07|\x1b\\))")


class Screen:
    def __init__(self, user, *words):
        self.fd, inner = pty.openpty()
        termios.tcsetwinsize(inner, (50, 160))
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), inner)
        env = user.env | {"TERM": "xterm-256color"}
        self.process = subprocess.Popen(
            [FAIRLEAD, *words], env=env, cwd=user.project, start_new_session=True, **ends
        )
        os.close(inner)
        self.output = b""

    @property
    def text(self):
        """All that was ever drawn, as one line."""
        return " ".join(_ESCAPES.sub(" ", self.output.decode(errors="replace")).split())

    def wait_for(self, words, pressing="", again=False):
        """With `again`, it presses anew whenever the screen is still. A fresh dialog ignores keys."""
        os.write(self.fd, pressing.encode())
        deadline = time.monotonic() + 90
        while words not in self.text:
            assert time.monotonic() < deadline, self.text[-2000:]
            if select.select([self.fd], [], [], 1)[0]:
                self.output += (drawn := os.read(self.fd, 65536))
                if b"\x1b[6n" in drawn:  # It asks where the cursor is.
                    os.write(self.fd, b"\x1b[1;1R")
            elif again:
                os.write(self.fd, pressing.encode())
        return self.text

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.killpg(self.process.pid, signal.SIGTERM)
        os.close(self.fd)
        self.process.wait(60)
