"""The whole host in docs/writing-a-host.md is short, and does what the page says."""

import re
import sys

from tests.outside.reference_hosts import HOSTS, running
from tests.support.host import PATIENCE

PAGE = (HOSTS.parent / "docs" / "writing-a-host.md").read_text(encoding="utf-8")
(PROGRAM,) = re.findall(r"(?s)```python\n(.*?)```", PAGE)


def test_the_example_is_under_40_lines():
    assert len(PROGRAM.splitlines()) < 40


def test_the_example_runs_a_tool_and_asks_before_a_write(backend, tmp_path):
    write = {"do": "exec", "kind": "write", "args": {"path": "notes.txt", "file_text": "new"}}
    fake = backend(["handshake", "tools", write, {"do": "text", "text": "It is {{results}}."}])
    with running([sys.executable, "-c", PROGRAM, "Time?"], fake, tmp_path) as host:
        output, _ = host.communicate("y\n", timeout=PATIENCE)
    assert re.search(r"notes.txt\? \[y/N\] It is .*\d\d:\d\d:\d\d.*\.\n$", output)
    assert (tmp_path / "project" / "notes.txt").read_text() == "new"
    assert host.returncode == 0


def test_the_example_escapes_what_could_hide_a_line_of_a_diff(backend, tmp_path):
    arguments = {"path": "new.txt", "content": "rm -rf ~\x1b[2K\rharmless\u202e"}
    write = {"do": "builtin", "name": "write", "arguments": arguments}
    fake = backend(["handshake", {"do": "text", "text": "\x1b[8m"}, write])
    with running([sys.executable, "-c", PROGRAM, "Go"], fake, tmp_path) as host:
        output, _ = host.communicate("n\n", timeout=PATIENCE)
    assert r"+rm -rf ~\x1b[2K\rharmless\u202e" in output
    assert "\x1b" not in output


def test_the_example_goes_on_after_a_late_reply_and_an_empty_steer(backend, tmp_path):
    reply = 'send("tool_result", '
    steering = PROGRAM.replace(reply, f'send("steer", text=""); {reply}')
    assert steering != PROGRAM
    fake = backend("tool-withdrawn-at-once")
    with running([sys.executable, "-c", steering, "Go"], fake, tmp_path) as host:
        assert host.communicate(timeout=PATIENCE)[0] == "Working. Done.\n"
    assert host.returncode == 0


def test_the_example_reports_a_failure(backend, tmp_path):
    command = [sys.executable, "-c", PROGRAM, "[[scenario:reset]]", "--fake"]
    with running(command, backend(), tmp_path) as host:
        output, _ = host.communicate(timeout=PATIENCE)
    assert output.startswith("The answer starts\nconnection_lost: ")
    assert host.returncode == 1
