"""The child process: how it is found, confined, checked, replaced and ended."""

import os
import re
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from bridge.auth.stored import StoredLogin
from bridge.model.endpoint import Endpoint
from bridge.model.failure import FailureError
from bridge.model.settings import Settings
from bridge.runtimes.sdk import program
from tests.support.calls import until
from tests.support.family import living
from tests.support.host import COMMAND, NOWHERE, clean_environment
from tests.support.sdk_rig import KEY, SdkRig

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a shell")

HELLO = [{"do": "text", "text": "Hello"}, "finish"]
HANG = [{"do": "text", "text": "Hello"}, "hang"]


def with_sdk(**options):
    return {"sdk": options, "steps": HELLO}


def message_of(events):
    return events.end["error"]["message"]


def child_folders(rig):
    return list((rig.home / "state" / "sdk").glob("child-*"))


def hanging(rig):
    run = rig.start(HANG)
    rig.host.expect("text", run)
    return run


def script(path, text=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return path


def test_the_program_is_the_named_one_then_our_pythons_then_paths(tmp_path, monkeypatch):
    named, ours, on_path, here = (script(tmp_path / name / program.NAME) for name in "abcd")
    monkeypatch.setattr(program, "command_folder", lambda: str(ours.parent))
    monkeypatch.chdir(here.parent)
    environ = {"PATH": f".::../d:{on_path.parent}"}
    assert program.find_program(Settings(sdk_bridge=named), environ) == str(named)
    for expected in (ours, on_path):
        assert program.find_program(Settings(), environ) == str(expected)
        expected.unlink()
    with pytest.raises(FailureError, match=r"not installed\. Run: .*(install|inject).*cursor-sdk"):
        program.find_program(Settings(), environ)


def test_a_missing_program_or_key_gives_the_command_that_mends_it(spawn):
    host = spawn(None, "--runtime", "sdk")
    for events in (host.run(), host.request("models"), host.request("account")):
        assert events.outcome == "unauthenticated"
        assert "`caret-bridge login --api-key --runtime sdk`" in message_of(events)
    host = spawn(None, "--runtime", "sdk", env={"CURSOR_API_KEY": KEY})
    for events in (host.run(), host.request("models"), host.request("account")):
        assert events.outcome == "connect_failed"
        assert not events.end["error"]["retryable"]
        assert "does not exist" in message_of(events)
        assert "cursor-sdk>=" in message_of(events)


def test_the_child_gets_private_folders_few_variables_and_none_of_our_pipes():
    stray = {"NODE_OPTIONS": "--inspect", "CURSOR_SDK_LOCAL_STORE": "{}", "AWS_SECRET": "x"}
    with SdkRig(env=stray) as rig:
        assert child_folders(rig) == []
        # The fake writes on its stdout, floods its stderr, and faults a stdin that is not null.
        assert rig.play(HELLO, workspace=str(rig.home)).text == "Hello"
        [child], [own] = rig.fake.report()["children"], child_folders(rig)
        assert not {*stray, "CURSOR_API_KEY", "XDG_CONFIG_HOME"} & set(child["variables"])
        assert KEY not in " ".join(child["arguments"])
        assert child["umask"] == 0o077
        assert Path(child["home"]).parent == Path(child["temporary"]).parent == own
        assert list(Path(child["cwd"]).iterdir()) == []
        assert not [path for path in own.parent.rglob("*") if path.stat().st_mode & stat.S_IRWXO]


def test_a_child_that_ignores_the_list_of_tools_never_sees_a_key_or_a_prompt():
    with SdkRig(scenario=with_sdk(ignores_tools=True)) as rig:
        events = rig.host.run()
        assert events.outcome == "connect_failed"
        assert "ignores the list of allowed tools" in message_of(events)
        report = rig.fake.report()
        assert [one["method"] for one in report["requests"]][2:] == ["CreateAgent"]
        assert "apiKey" not in str(report["requests"])
        assert (report["open"]["children"], child_folders(rig)) == (0, [])


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("exit", "exited with status 1 before it was ready: [^.]*as the scenario asks"),
        ("garbage", "speaks a protocol"),
        ("new_schema", "speaks a protocol"),
        ("no_token", "no address and token"),
    ],
)
def test_a_failed_start_is_told_to_all_who_wait_and_then_tried_again(fault, said):
    with SdkRig(scenario=with_sdk(start=fault, times=1)) as rig:
        for run in [rig.host.start(prompt="hi") for _ in range(3)]:
            events = rig.host.finish(run)
            assert events.outcome == "connect_failed"
            assert events.end["error"]["retryable"] == (fault in ("exit", "no_token"))
            assert re.search(said, message_of(events))
        assert child_folders(rig) == []
        assert rig.host.run().text == "Hello"


def test_a_child_that_is_never_ready_is_given_up_and_ended():
    with SdkRig("--connect-timeout", "0.5", scenario=with_sdk(start="silent")) as rig:
        assert "was not ready within 1 s" in message_of(rig.host.run())
        assert (rig.fake.report()["open"]["children"], child_folders(rig)) == (0, [])


def test_a_cancel_during_the_start_leaves_the_child_to_the_others():
    with SdkRig(scenario=with_sdk(start_delay=0.3)) as rig:
        first, second = rig.host.start(prompt="hi"), rig.host.start(prompt="hi")
        until(lambda: child_folders(rig))
        rig.host.send("cancel", first)
        assert rig.host.finish(first).outcome == "cancelled"
        assert rig.host.finish(second).text == "Hello"
        assert len(rig.fake.report()["children"]) == 1


@pytest.mark.parametrize("victim", ["pid", "launcher_pid"])
def test_a_death_fails_every_open_run_and_the_next_run_starts_another_child(victim):
    with SdkRig() as rig:
        runs = [hanging(rig) for _ in range(3)]
        os.kill(rig.fake.report()["children"][0][victim], signal.SIGKILL)
        assert [rig.host.finish(run).outcome for run in runs] == ["connection_lost"] * 3
        until(lambda: not child_folders(rig))
        assert rig.play(HELLO).text == "Hello"
        old, new = rig.fake.report()["children"]
        assert (old["alive"], new["alive"]) == (False, True)
        # An agent resumes only in the folder in which it began.
        assert old["cwd"] == new["cwd"]
        assert old["home"] != new["home"]


@pytest.mark.parametrize("hangs", [False, True])
def test_after_a_dropped_call_the_child_is_replaced_only_if_it_answers_no_ping(hangs):
    faults = [{"method": "Me", "times": 1, "by": "drop"}]
    faults += [{"method": "Ping", "skip": 1, "times": 1, "by": "hang"}] * hangs
    flags = ("--ping-timeout", "0.3") * hangs
    with SdkRig(*flags, scenario=with_sdk(faults=faults)) as rig:
        assert rig.host.request("account").outcome == "connection_lost"
        until(lambda: len(rig.fake.requests("Ping")) == 2)
        if hangs:
            rig.fake.wait_gone()
        assert rig.host.run().text == "Hello"
        assert len(rig.fake.report()["children"]) == 1 + hangs


@pytest.mark.parametrize("how", [None, signal.SIGTERM, signal.SIGKILL])
def test_however_we_end_in_mid_run_no_process_or_file_is_left(how):
    # Asked to stop, the fake would wait for its run, and then for an hour.
    with SdkRig(scenario=with_sdk(stop_delay=3600)) as rig:
        hanging(rig)
        family = psutil.Process(rig.host.process.pid).children(recursive=True)
        assert len(family) == 3
        rig.host.process.send_signal(how) if how else rig.host.send("shutdown")
        rig.host.wait()
        if how == signal.SIGKILL:
            until(lambda: not (living(family) or child_folders(rig)))
        assert (living(family), child_folders(rig)) == ([], [])


def test_two_bridges_share_a_state_folder_and_sweep_only_what_the_dead_have_left(spawn):
    with SdkRig() as rig:
        run = hanging(rig)
        [first] = child_folders(rig)
        (stale := first.with_name("child-stale")).mkdir()
        other = spawn(None, *rig.fake.flags, env=rig.environment)
        assert other.run().outcome == "completed"
        assert other.close() == b""
        assert (child_folders(rig), stale.exists()) == ([first], False)
        rig.host.send("cancel", run)
        assert rig.play(HELLO).text == "Hello"


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({"HTTPS_PROXY": "http://me:secret@127.0.0.1:9"}, "HTTPS_PROXY"),
        ({"ALL_PROXY": "socks5://127.0.0.1:9"}, "ALL_PROXY"),
        ({"CARET_BRIDGE_HEADER": "x-team: secret"}, "--header"),
        ({"CARET_BRIDGE_AGENT_ENDPOINT": "https://region.invalid"}, "--agent-endpoint"),
    ],
)
def test_a_route_that_the_child_would_pass_by_is_refused_by_name(env, named):
    with SdkRig(env=env) as rig:
        for events in (rig.host.run(), rig.host.request("models")):
            assert events.outcome == "invalid_request"
            assert named in message_of(events)
            assert "secret" not in message_of(events)
        assert rig.fake.report()["children"] == []


def test_an_authority_or_another_endpoint_is_refused_by_name():
    settings = Settings(ca_file=Path("ca.pem"), endpoint=Endpoint.parse("https://gateway.invalid"))
    with pytest.raises(FailureError, match="--ca-file or --endpoint"):
        program.check_route(settings, {})


def test_a_proxy_that_cursor_is_exempt_from_is_not_used_for_the_child():
    env = {"HTTPS_PROXY": NOWHERE, "HTTP_PROXY": NOWHERE, "NO_PROXY": "cursor.sh"}
    with SdkRig(env=env) as rig:
        assert rig.play(HELLO).text == "Hello"


def test_a_stream_without_its_last_frame_is_told_from_a_dropped_one():
    with SdkRig() as rig:
        for ending, code in (("close", "protocol_error"), ("drop", "connection_lost")):
            events = rig.play([HELLO[0], {"do": "delay", "seconds": 0.05}, ending])
            assert (events.text, events.outcome) == ("Hello", code)


def test_no_connection_to_the_child_is_kept_for_it_to_close():
    with SdkRig() as rig:
        assert rig.play(HELLO).text == "Hello"
        rig.assert_nothing_left()
        until(lambda: rig.host.stats()["connections"] == 0)


def test_an_endpoint_on_loopback_does_not_let_the_installed_program_reach_cursor(
    tmp_path, monkeypatch
):
    (installed := tmp_path / program.NAME).touch(0o700)
    monkeypatch.setattr(program, "command_folder", lambda: str(tmp_path))
    local = Endpoint.parse(NOWHERE)
    with pytest.raises(FailureError, match=r"cannot use --endpoint.*--fake"):
        program.find_program(Settings(endpoint=local), {})
    assert program.find_program(Settings(endpoint=local, sdk_bridge=installed), {})


def test_a_damaged_login_is_not_mended_on_the_private_endpoint(spawn, tmp_path):
    state = tmp_path / "damaged"
    state.mkdir(mode=0o700)
    path = StoredLogin(Settings(state_dir=state)).path
    path.touch(0o600)
    path.write_text("{")
    host = spawn(
        None, "--runtime", "sdk", "--state-dir", str(state), env={"CURSOR_ACCESS_TOKEN": None}
    )
    for events in (host.run(), host.request("account")):
        assert "damaged. Run `caret-bridge login --api-key --runtime sdk`" in message_of(events)


def test_none_of_the_private_protocol_is_loaded():
    code = (
        "import sys, bridge.cli.wiring, bridge.runtimes.sdk.runtime;"
        "print([name for name in sys.modules if name.startswith(('bridge.agent', 'bridge.pb'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize("words", [["account"], ["login"], ["login", "a-key"]])
def test_a_command_advises_a_login_on_this_route(tmp_path, words):
    environment = clean_environment(tmp_path, CURSOR_ACCESS_TOKEN=None)
    command = [COMMAND, *words, "--runtime", "sdk"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode
    assert "`caret-bridge login --api-key --runtime sdk`" in done.stderr
