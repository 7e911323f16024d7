"""Flags, variables and `ask`, as a person uses them."""

import hashlib
import os
import pty
import subprocess

import pytest

from tests.support.host import COMMAND, NOWHERE, PATIENCE, clean_environment

ECHO = [{"do": "thinking", "text": "hmm"}, {"do": "text", "text": "{{prompt}}"}]


def test_help_says_that_the_endpoint_is_unofficial(command):
    done = command(None, "--help")
    assert (done.returncode, b"Unofficial" in done.stdout) == (0, True)
    assert b"--file" in command(None, "--fake", "ask", "--help").stdout


def test_a_flag_beats_our_variable_which_beats_cursors(backend, command):
    url = backend(ECHO).url
    for arguments, ours, theirs in [
        (["ask", "a"], "", url),
        (["ask", "a"], url, NOWHERE),
        (["--endpoint", url, "ask", "a"], NOWHERE, NOWHERE),
        (["ask", "a", f"--endpoint={url}"], NOWHERE, NOWHERE),
    ]:
        env = {"CARET_BRIDGE_ENDPOINT": ours, "CURSOR_API_URL": theirs}
        assert command(None, *arguments, env=env).stdout == b"a\n"


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["--ping-interval", "soon"], {}, "--ping-interval: expected a number of seconds"),
        ([], {"CARET_BRIDGE_END_GRACE": "-1"}, "CARET_BRIDGE_END_GRACE: expected a number"),
        (["--endpoint", "http://service.test"], {}, "loopback only"),
        (["--endpoint", "https://me:secret@127.0.0.1"], {}, "may not hold a user"),
        (["--header", "Authorization: secret"], {}, "the authorization header is the bridge's"),
        (["--header", "a: secret\r\nb: c"], {}, "printable ASCII"),
        (["--scenario", "default"], {}, "--scenario needs --fake"),
        (["--fake", "--scenario", "missing.json"], {}, "missing.json"),
        (["--log-file", "/no/such/log"], {}, "--log-file: No such file"),
        (["--endpoint"], {}, "expected one argument"),
        (["aks"], {}, "unknown command 'aks'"),
        (["ask"], {}, "needs a prompt"),
    ],
)
def test_a_bad_setting_is_named_and_nothing_starts(command, arguments, env, cause):
    done = command(None, *arguments, env=env)
    assert (done.returncode, done.stdout) == (2, b"")
    assert cause in done.stderr.decode()
    assert b"secret" not in done.stderr


def test_ask_adds_piped_text_and_images_to_the_prompt(backend, command, tmp_path):
    fake = backend(ECHO)
    (tmp_path / "a.png").write_bytes(b"GIF89a-really")
    arguments = ["ask", "--image", tmp_path / "a.png", "--", "--fake", "it"]
    done = command(fake, *arguments, stdin="caf\u00e9\n".encode("utf-16"))
    assert (done.returncode, done.stdout, done.stderr) == (
        0,
        "--fake it\n\ncaf\u00e9\n".encode(),
        b"",
    )
    digest = hashlib.sha256(b"GIF89a-really").hexdigest()
    assert fake.report()["runs"][0]["images"] == [
        {"mime_type": "image/gif", "size": 13, "sha256": digest}
    ]


def test_ask_keeps_the_partial_answer_and_fails_on_stderr(backend, command):
    done = command(backend([*ECHO, "reset"]), "ask", "part")
    assert (done.returncode, done.stdout) == (1, b"part\n")
    assert done.stderr.startswith(b"caret-bridge: connection_lost: ")


def test_ask_on_a_terminal_shows_a_status_and_then_the_answer_and_its_cost(backend, tmp_path):
    fake = backend([{"do": "delay", "seconds": 1.5}, {"do": "text", "text": "safe\x1b[2J"}])
    ours, theirs = pty.openpty()
    environment = clean_environment(tmp_path, CARET_BRIDGE_ENDPOINT=fake.url)
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    subprocess.run([COMMAND, "ask", "hi"], env=environment, timeout=PATIENCE, check=True, **streams)
    shown = b""
    while b"tokens" not in shown or not shown.endswith(b"\n"):
        shown += os.read(ours, 65536)
    assert b"waiting for the model" in shown
    answer, summary = shown.rpartition(b"\r\x1b[K")[2].splitlines()
    assert (answer, b"auto | tokens: " in summary) == (b"safe[2J", True)
    os.close(ours)
    os.close(theirs)
