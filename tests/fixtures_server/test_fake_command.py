"""caret-bridge fake-backend, as a process."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import types
from pathlib import Path

import pytest
import trustme

from bridge.testing.scenario import scenario_names
from tests.fixtures_server.client import Http2Turn, run_request

COMMAND = [str(Path(sys.executable).with_name("caret-bridge")), "fake-backend"]


@pytest.fixture
def output(in_process):
    return lambda *arguments: in_process("fake-backend", *arguments, env={})


@contextlib.contextmanager
def serving(*arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *arguments], **pipes) as process:
        try:
            ready = json.loads(process.stdout.readline())
            port = int(ready["url"].rpartition(":")[2])
            yield types.SimpleNamespace(process=process, port=port, ca_file=ready.get("ca_file"))
        finally:
            process.kill()


def test_it_serves_tls_until_stdin_ends_and_reports_what_was_left_open(tmp_path):
    file = tmp_path / "report.json"
    with serving("--tls", "--watch-stdin", "--scenario", "echo", "--report", str(file)) as fake:
        turn = Http2Turn(fake).play(run_request("hello"))
        report = json.loads(fake.process.communicate(timeout=60)[0])
    assert (turn.text, fake.process.returncode) == ("hello", 0)
    assert (report["type"], report["open"]["streams"]) == ("report", 1)
    assert json.loads(file.read_text()) == report
    assert not Path(fake.ca_file).exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_it_takes_the_users_certificate_and_reports_at_a_signal(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "c")
    file = tmp_path / "report.json"
    with serving("--cert", str(tmp_path / "c"), "--report", str(file)) as fake:
        fake.ca_file = str(tmp_path / "ca.pem")
        assert Http2Turn(fake).play(run_request()).end == {}
        # A report that cannot be written is an error, and is still printed.
        file.unlink()
        file.mkdir()
        fake.process.send_signal(signal.SIGTERM)
        assert json.loads(fake.process.stdout.readline())["total"]["runs"] == 1
        assert fake.process.wait(60) == 2


def test_it_lists_and_shows_scenarios(output):
    assert [line.split()[0] for line in output("--list").stdout.splitlines()] == scenario_names()
    rows = {
        row["name"]: row for row in map(json.loads, output("--list", "--json").stdout.splitlines())
    }
    assert rows["stall"]["outcome"]["error_code"] == "stalled"
    assert (rows["stall"]["by_marker"], rows["connect-closed"]["by_marker"]) == (True, False)
    assert json.loads(output("--show", "chaos:7").stdout)["outcome"]["text"].startswith("chaos 7")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--scenario", "stal"], '"stall"?'), (["--cert", "absent.pem"], "absent.pem")],
)
def test_a_mistake_is_a_usage_error(output, arguments, message):
    done = output(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_port_that_is_taken_is_a_usage_error_and_costs_no_report(output, backend, tmp_path):
    (file := tmp_path / "report.json").write_text("earlier")
    done = output("--port", str(backend().port), "--report", str(file))
    assert (done.returncode, file.read_text()) == (2, "earlier")
    assert "cannot listen" in done.stderr


def test_the_host_in_the_manual_passes(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "fault-injection.md").read_text()
    (program,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "CARET_BRIDGE_STATE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, timeout=120)
    assert done.returncode == 0
