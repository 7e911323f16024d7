import json
import os
import select
import shutil
import stat
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.support.host import COMMAND, NOWHERE, PATIENCE, clean_environment

KEY = "crsr_0123456789abcdef"
ONLY_KEY = {"auth": {"check_tokens": True, "api_keys": [KEY]}}
IN_BROWSER = {"auth": {"check_tokens": True, "login": "browser"}}
LOGGED_OUT = {"CURSOR_ACCESS_TOKEN": None}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs a pty or file modes")


def visit(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        assert page.status == 200


def test_a_host_logs_in_runs_and_logs_out(backend, spawn, tmp_path):
    fake, log = backend(IN_BROWSER), tmp_path / "log"
    host = spawn(fake, "--log-file", log, "--log-level", "debug", env=LOGGED_OUT)
    assert host.request("account").end["result"] == {"logged_in": False}
    assert "caret-bridge login" in host.run().end["error"]["message"]

    abandoned = host.start("login")
    first_url = host.expect("login_url", abandoned)["url"]
    host.send("cancel", abandoned)
    assert host.finish(abandoned).outcome == "cancelled"

    login = host.start("login")
    url = host.expect("login_url", login)["url"]
    assert url != first_url
    fake.wait_for(lambda report: report["auth"]["polls"] >= 5)
    # The fake then hands out tokens only for the verifier of this page's challenge.
    visit(url)
    assert host.finish(login).end["result"] == {"logged_in": True, "kind": "browser", "saved": True}
    assert host.run().outcome == "completed"

    account = spawn(fake, env=LOGGED_OUT).request("account").end["result"]
    assert account == host.request("account").end["result"]
    assert (account["source"], account["kind"]) == ("stored_login", "browser")
    stored = json.loads((tmp_path / "state" / "login.json").read_text())

    assert host.request("logout").end["result"] == {"removed": True}
    assert host.request("logout").end["result"] == {"removed": False}
    assert host.run().outcome == "unauthenticated"
    host.close()
    for secret in (stored["access_token"], stored["refresh_token"], "verifier"):
        assert secret not in log.read_text() + json.dumps(account)


def test_a_key_for_the_cloud_needs_neither_the_private_endpoint_nor_the_sdk(backend, command):
    fake, env = backend(ONLY_KEY), LOGGED_OUT | {"CARET_BRIDGE_ENDPOINT": NOWHERE}
    assert b"`caret-bridge login --api-key --cloud`" in command(fake, "cloud", env=env).stderr
    assert command(fake, "login", "--cloud", env=env).returncode == 2
    for key, status in ((KEY, 0), ("crsr_mistyped_key", 1)):
        done = command(fake, "login", "--api-key", "--cloud", stdin=key.encode(), env=env)
        assert (done.returncode, key.encode() in done.stderr) == (status, False)
        assert command(fake, "cloud", env=env).returncode == 0


@posix_only
def test_an_api_key_is_tried_stored_privately_and_used(backend, command, tmp_path):
    fake, file = backend(ONLY_KEY), tmp_path / "state" / "login.json"
    done = command(fake, "login", "--api-key", stdin=f"{KEY}\r\n".encode())
    assert (done.returncode, done.stdout) == (0, b"Logged in.\n")
    assert b"CURSOR_ACCESS_TOKEN is set" in done.stderr
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]

    before = file.read_bytes()
    mistyped = command(fake, "login", "--api-key", stdin=b"crsr_mistyped_key")
    assert mistyped.returncode == 1
    assert b"Invalid API key" in mistyped.stderr
    assert b"mistyped" not in mistyped.stderr

    shown = command(fake, "account", env=LOGGED_OUT)
    assert shown.returncode == 0
    assert b"stored_login" in shown.stdout
    assert KEY.encode() not in shown.stdout
    assert file.read_bytes() == before

    assert command(fake, "logout").stdout == b"Logged out.\n"
    nobody = command(fake, "account", "--json", env=LOGGED_OUT)
    assert (nobody.returncode, json.loads(nobody.stdout)) == (1, {"logged_in": False})


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ([f"--api-key={KEY}"], b"", b"takes no argument"),
        ([KEY], b"", b"takes no argument"),
        (["--api-key"], b"\n", b"is empty"),
        (["--api-key"], f"{KEY}\r\nx-evil: 1".encode(), b"holds a space or a character"),
    ],
)
def test_a_misplaced_or_malformed_key_is_refused_unseen(command, arguments, stdin, cause):
    done = command(None, "login", *arguments, stdin=stdin)
    assert done.returncode == 2
    assert cause in done.stderr
    assert KEY.encode() not in done.stderr


@posix_only
def test_a_terminal_does_not_echo_the_key(backend, tmp_path):
    environment = clean_environment(tmp_path, CARET_BRIDGE_ENDPOINT=backend(ONLY_KEY).url)
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    arguments, screen = [COMMAND, "login", "--api-key"], b""
    with subprocess.Popen(arguments, env=environment, start_new_session=True, **streams) as process:
        try:
            for awaited, typed in ((b"(not shown): ", f"{KEY}\n"), (b"Logged in.", "")):
                while awaited not in screen:
                    assert select.select([ours], [], [], PATIENCE)[0], screen
                    screen += os.read(ours, 1000)
                os.write(ours, typed.encode())
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    assert KEY.encode() not in screen


@posix_only
def test_login_hands_its_page_to_the_browser(backend, command, tmp_path):
    browser = tmp_path / "browser"
    browser.write_text(
        f"#!{sys.executable}\nimport sys, urllib.request as r\n"
        "r.build_opener(r.ProxyHandler({})).open(sys.argv[1]).close()\n"
    )
    browser.chmod(0o700)
    fake = backend(IN_BROWSER)
    # With no PATH, no real browser can be found in its place.
    done = command(fake, "login", env={"BROWSER": browser, "PATH": tmp_path / "none"})
    assert done.returncode == 0
    assert done.stdout.startswith(f"{fake.url}/loginDeepControl?".encode())


def test_the_fake_neither_reads_nor_changes_the_stored_login(spawn, tmp_path):
    file = tmp_path / "state" / "login.json"
    file.parent.mkdir()
    shutil.copy(Path(__file__).with_name("format-1") / "api-key.json", file)
    before = file.read_bytes()
    host = spawn(None, "--fake", "--scenario", "expiring-tokens", env=LOGGED_OUT)
    assert host.run().outcome == "completed"
    assert host.request("login").end["result"]["saved"] is False
    assert host.request("account").end["result"]["source"] != "stored_login"
    assert host.request("logout").end["result"] == {"removed": False}
    assert file.read_bytes() == before
