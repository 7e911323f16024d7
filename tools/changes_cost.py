"""Measure what `track_changes` adds to a turn in a workspace of 50,000 files.

.venv/bin/python -m tools.changes_cost
"""

import statistics
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.calls import git
from tests.support.host import Host, clean_environment
from tests.support.talk import on
from tests.support.threaded_backend import ThreadedBackend

FOLDERS, FILES_IN_EACH, TURNS = 1000, 50, 5
MOST_SECONDS = 0.3
WRITE = {"do": "builtin", "name": "write", "arguments": {"path": "a.txt", "content": "new\n"}}
COMMAND = {"do": "builtin", "name": "shell", "arguments": {"command": "echo more >> 0/0/0.txt"}}


def _lay_out(root):
    for number in range(FOLDERS):
        (folder := root / str(number // 30) / str(number % 30)).mkdir(parents=True)
        for name in range(FILES_IN_EACH):
            (folder / f"{name}.txt").write_text(f"File {name} of folder {number}.\n" * 40)
    (root / ".gitignore").write_text("*.log\nbuild/\n")
    git(root, "init", "-q")


def _turn(host, root, is_tracked, prompt="command", name=""):
    """Return the seconds that a turn took, and those of CPU in the bridge and its children."""
    (root / "a.txt").write_text("old\n")
    process = psutil.Process(host.process.pid)
    began, used = time.perf_counter(), sum(process.cpu_times()[:4])
    run = host.run(
        prompt,
        conversation=name or str(is_tracked),
        workspace=str(root),
        track_changes=is_tracked,
        builtin_tools={"read": "allow", "write": "allow", "shell": "allow"},
        sandbox="off",
    )
    taken = time.perf_counter() - began, sum(process.cpu_times()[:4]) - used
    count = is_tracked * (2 if prompt == "command" else 1)
    assert (run.outcome, len(run.end.get("changes", ()))) == ("completed", count)
    return taken


def main():
    done, slowest = {"do": "text", "text": "Done."}, 0
    steps = on("command", WRITE, COMMAND, done, otherwise=(WRITE, done))
    with tempfile.TemporaryDirectory() as home, ThreadedBackend(steps) as fake:
        _lay_out(root := Path(home, "work"))
        host = Host([], clean_environment(home, CARET_BRIDGE_ENDPOINT=fake.url))
        _turn(host, root, False)
        print("first turn: {:.2f} s, {:.2f} s of CPU".format(*_turn(host, root, True)))
        taken = _turn(host, root, True, name="another")
        print("another conversation's first turn: {:.2f} s, {:.2f} s of CPU".format(*taken))
        for prompt, what in (("write", "a write"), ("command", "a write and a command")):
            # In alternation, so that a change in the machine's load falls on both.
            pairs = [[_turn(host, root, it, prompt) for it in (True, False)] for _ in range(TURNS)]
            wall, cpu = (statistics.median(a[at] - b[at] for a, b in pairs) for at in (0, 1))
            print(f"added to a warm turn with {what}: {wall:.2f} s, {cpu:.2f} s of CPU")
            slowest = max(slowest, wall)
        host.close()
    print(f"load average: {psutil.getloadavg()[0]:.1f}")
    return int(slowest >= MOST_SECONDS)


if __name__ == "__main__":
    raise SystemExit(main())
