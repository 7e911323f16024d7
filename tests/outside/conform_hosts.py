"""The command that drives each of our hosts for `caret-bridge conform`."""

import json
import re
import subprocess
import sys

from tests.outside.reference_hosts import HOSTS
from tests.support.host import COMMAND, clean_environment


def _go(folder, hosts):
    build = ["go", "build", "-o", folder / "host", hosts / "go" / "main.go"]
    subprocess.run(build, env=clean_environment(folder, CGO_ENABLED=0), check=True)
    return ["sh", "-c", 'exec "$0" "$(cat)"', folder / "host"]


def _at_a_terminal(hosts, *command):
    return [sys.executable, "-I", "-S", hosts / "conform" / "terminal.py", *command]


def _manual(folder, hosts):
    page = (HOSTS.parent / "docs" / "writing-a-host.md").read_text(encoding="utf-8")
    (program,) = re.findall(r"(?s)```python\n(.*?)```", page)
    (folder / "host.py").write_text(program, encoding="utf-8")
    return _at_a_terminal(hosts, sys.executable, "-I", "-S", folder / "host.py")


_ASKING = ("ask", "--allow", "read", "--ask", "write,shell,plan,question")
# Each takes a folder for what it builds, and the folder of the hosts.
DRIVERS = {
    "ask": lambda _, __: [COMMAND, "ask"],
    "ask at a terminal": lambda _, hosts: _at_a_terminal(hosts, COMMAND, *_ASKING),
    "node": lambda _, hosts: ["node", hosts / "conform" / "node.mjs"],
    "neovim": lambda _, hosts: [
        *("nvim", "--headless", "--clean", "-S", hosts / "conform" / "neovim.lua")
    ],
    "emacs": lambda _, hosts: ["emacs", "-Q", "--script", hosts / "conform" / "emacs.el"],
    "go": _go,
    "manual": _manual,
}


def verdicts(command, home, *flags):
    """By scenario, the lines that `conform --json` prints for this command."""
    done = subprocess.run(
        [COMMAND, "conform", "--json", *flags, "--", *command],
        env=clean_environment(home, LANG="C.UTF-8"),
        stdout=subprocess.PIPE,
        check=False,
    )
    lines = {line["scenario"]: line for line in map(json.loads, done.stdout.splitlines())}
    assert lines
    assert done.returncode == any(line["verdict"] != "pass" for line in lines.values())
    return lines
