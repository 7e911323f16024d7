"""Drives a host that takes its prompt as an argument, and asks its user at a terminal. Unix only.

    caret-bridge conform -- python3 hosts/conform/terminal.py python3 host.py

The host's stdout is passed on. Its stdin and stderr are a terminal, at which the kit's user sits.
"""

import os
import pty
import re
import select
import sys
from contextlib import suppress

prompt, stdout = sys.stdin.buffer.read().decode(), os.dup(1)
pid, terminal = pty.fork()
if pid == 0:
    os.dup2(stdout, 1)
    os.execvpe(sys.argv[1], [*sys.argv[1:], prompt], os.environ | {"TERM": "dumb"})

shown = ""
# On Linux, a read fails once the host has gone.
with suppress(OSError):
    while data := os.read(terminal, 65536):
        sys.stderr.buffer.write(data)
        shown = (shown + data.decode(errors="replace")).rpartition("Withdrawn")[2]
        if re.search(r"\[y.*\] $", shown):
            # A slow user sees it if the host takes its question back.
            if "slowly" in shown and select.select([terminal], [], [], 2)[0]:
                continue
            typed = "n" if "forbidden" in shown.rpartition("\n> ")[2] else "y"
        elif shown.endswith("your own words: "):
            typed = re.findall(r"(?m)^ +(\d+)\. ", shown)[-1]
        else:
            continue
        os.write(terminal, f"{typed}\n".encode())
        shown = ""
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
