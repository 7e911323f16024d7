"""A program on a pseudo-terminal of its own, and a person who reads and types there."""

import os
import pty
import select
import subprocess
import sys
from contextlib import contextmanager

from tests.support.host import PATIENCE

# Makes the terminal its own, as a login does, and then becomes the command.
LOGIN = "import os, sys; os.login_tty(os.dup(0)); os.execvp(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, descriptor, process):
        self._descriptor, self.process, self._unread = descriptor, process, b""

    def until(self, text):
        """Return what was shown since the last call, up to the end of `text`."""
        while text.encode() not in self._unread:
            assert select.select([self._descriptor], [], [], PATIENCE)[0], self._unread
            self._unread += os.read(self._descriptor, 4096)
        before, found, self._unread = self._unread.partition(text.encode())
        return (before + found).decode(errors="replace").replace("\r\n", "\n")

    def type(self, text):
        os.write(self._descriptor, text.encode())


@contextmanager
def at_a_terminal(*command, **options):
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-c", LOGIN, *map(str, command)]
    with subprocess.Popen(arguments, stdin=theirs, **options) as process:
        try:
            yield Terminal(ours, process)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
