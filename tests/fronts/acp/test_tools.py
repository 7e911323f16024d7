"""Permissions, and the client's files and terminal."""

import errno
import json
import os
import subprocess
import sys

import pytest

from tests.support.acp_client import RefusalError, choose
from tests.support.calls import call, use
from tests.support.host import PATIENCE
from tests.support.mcp_http_server import CREDENTIAL, http_server
from tests.support.mcp_server import PROGRAM

ASK = "session/request_permission"
DONE = {"do": "text", "text": "Done."}


def write(name, content="new"):
    return call("write", path=name, file_text=content)


def results(client):
    return str([each["results"] for each in client.last_run["execs"][1:]])


def test_it_reads_freely_and_asks_before_a_write_a_command_or_a_fetch(client, session, folder):
    (folder / "a.txt").write_text("one\ntwo\n")
    client.handlers[ASK] = lambda _: choose("reject_once")
    steps = [
        call("read", path="a.txt", offset=2),
        write("a.txt"),
        call("shell_stream", command="touch ran"),
        call("fetch", url=client.fake.url),
    ]
    turn = client.play(session, *steps, DONE)
    assert [asked["toolCall"]["kind"] for asked in turn.params(ASK)] == ["edit", "execute", "fetch"]
    assert [tool["status"] for tool in turn.tools] == ["completed", "failed", "failed", "failed"]
    assert [tool["rawOutput"] for tool in turn.tools[1:]] == [{"reason": "refused"}] * 3
    read = turn.tools[0]
    assert (read["name"], read["rawInput"]) == ("read", {"path": "a.txt", "offset": 2})
    assert read["locations"] == [{"path": str(folder / "a.txt"), "line": 2}]
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"a.txt": "one\ntwo\n"}


def test_always_holds_for_such_calls_in_one_conversation_and_outlives_a_reload(
    client, session, folder
):
    client.handlers[ASK] = lambda _: choose("allow_always")
    together = [write(name) | {"wait": False} for name in "ab"]
    turn = client.play(session, *together, "wait", DONE)
    assert len(turn.params(ASK)) == 1
    assert [tool["status"] for tool in turn.tools] == ["completed"] * 2
    client.call("session/close", sessionId=session)
    client.call("session/load", sessionId=session, cwd=str(folder))
    client.handlers[ASK] = lambda _: choose("reject_always")
    command = call("shell_stream", command="touch ran")
    turn = client.play(session, write("c"), command, command, DONE)
    assert [asked["toolCall"]["kind"] for asked in turn.params(ASK)] == ["execute"]
    assert len(client.play(client.new(folder), write("d"), DONE).params(ASK)) == 1
    assert sorted(path.name for path in folder.iterdir()) == ["a", "b", "c"]


def test_always_never_covers_a_git_hook(client, session, folder):
    (folder / ".git" / "hooks").mkdir(parents=True)
    answers = iter(["allow_always", "reject_once"])
    client.handlers[ASK] = lambda _: choose(next(answers))
    turn = client.play(session, write("a"), write(".git/hooks/pre-commit"), DONE)
    assert [option["kind"] for option in turn.params(ASK)[1]["options"]] == [
        "allow_once",
        "reject_once",
    ]
    assert not (folder / ".git" / "hooks" / "pre-commit").exists()


def refuse(_):
    raise RefusalError(-32603, "It is private.")


@pytest.mark.parametrize(
    "handler", [refuse, lambda _: {}, lambda _: 5, lambda _: choose("allow_all")]
)
def test_anything_but_a_clear_yes_is_a_no(client, session, folder, handler):
    client.handlers[ASK] = handler
    assert client.play(session, write("a"), DONE).result == {"stopReason": "end_turn"}
    assert not (folder / "a").exists()


def test_a_cancel_withdraws_the_permission_and_a_late_yes_does_nothing(client, session, folder):
    prompt = client.begin(session, write("a"), DONE)
    asked = client.expect(ASK)
    client.cancel(session)
    client.send(id=asked["id"], result=choose("allow_always"))
    turn = client.finish(prompt)
    assert turn.result == {"stopReason": "cancelled"}
    assert turn.updates("tool_call_update")[-1]["status"] == "failed"
    client.handlers[ASK] = lambda _: {"outcome": {"outcome": "cancelled"}}
    assert client.play(session, write("a"), DONE).result == {"stopReason": "cancelled"}
    assert not (folder / "a").exists()


def test_a_call_that_the_service_withdraws_takes_its_request_back(client, session):
    unanswered = write("a") | {"wait": False}
    wait = {"do": "expect", "path": "exec_heartbeats", "at_least": 15, "within": 50}
    prompt = client.begin(session, unanswered, wait, "abort", "hang")
    asked = client.expect(ASK)
    assert client.expect("$/cancel_request")["params"] == {"requestId": asked["id"]}
    client.cancel(session)
    assert client.finish(prompt).result == {"stopReason": "cancelled"}


def test_a_read_only_mode_refuses_without_asking(client, session, folder):
    client.call("session/set_config_option", sessionId=session, configId="mode", value="ask")
    turn = client.play(session, write("a"), DONE)
    assert (turn.params(ASK), turn.tools[0]["status"]) == ([], "failed")
    assert not (folder / "a").exists()


def test_without_a_terminal_the_output_is_the_calls_content(client, session):
    client.handlers[ASK] = lambda _: choose("allow_once")
    (tool,) = client.play(session, call("shell_stream", command="echo hi; exit 3"), DONE).tools
    shown = tool["content"][0]["content"]["text"]
    assert (tool["title"], tool["status"]) == ("echo hi; exit 3", "failed")
    assert shown.startswith("hi\n")
    assert "code 3" in shown
    assert tool["rawOutput"]["exit_code"] == 3


def test_an_edit_starts_from_the_unsaved_buffer_and_goes_to_it(client, folder):
    (path := folder / "a.txt").write_text("saved")
    client.offer(fs={"readTextFile": True, "writeTextFile": True})
    client.handlers = {
        ASK: lambda _: choose("allow_once"),
        "fs/read_text_file": lambda _: {"content": "unsaved old"},
        "fs/write_text_file": lambda _: {},
    }
    edit = call("pi_edit", path="a.txt", edits=[{"old_text": "old", "new_text": "new"}])
    turn = client.play(client.new(folder), edit, DONE)
    diff = {"type": "diff", "path": str(path), "oldText": "unsaved old", "newText": "unsaved new"}
    assert turn.params(ASK)[0]["toolCall"]["content"] == turn.tools[0]["content"] == [diff]
    assert [each["content"] for each in turn.params("fs/write_text_file")] == ["unsaved new"]
    assert path.read_text() == "saved"


def test_a_file_that_the_client_refuses_is_not_read_from_the_disk(client, folder):
    (folder / "private.txt").write_text("hidden words")
    client.offer(fs={"readTextFile": True})
    client.handlers = {"fs/read_text_file": refuse, ASK: lambda _: choose("allow_once")}
    client.play(client.new(folder), call("read", path="private.txt"), write("fresh"), DONE)
    assert "It is private." in results(client)
    assert "hidden words" not in results(client)
    assert (folder / "fresh").read_text() == "new"


@pytest.fixture
def with_terminal(client, folder):
    client.offer(terminal=True)
    client.handlers = {
        ASK: lambda _: choose("allow_once"),
        "terminal/create": lambda _: {"terminalId": "t"},
        "terminal/wait_for_exit": lambda _: {"exitCode": 4, "signal": None},
        "terminal/output": lambda _: {"output": "from the editor", "truncated": False},
    }
    return client.new(folder)


def terminal_methods(exchange):
    return [each["method"][9:] for each in exchange if each.get("method", "")[:9] == "terminal/"]


def test_a_command_runs_in_the_clients_terminal(client, with_terminal, folder):
    turn = client.play(with_terminal, call("shell_stream", command="touch 'a b'"), DONE)
    (created,) = turn.params("terminal/create")
    assert (created["args"], created["cwd"]) == (["-c", "touch 'a b'"], str(folder))
    assert {"name": "GIT_EDITOR", "value": "true"} in created["env"]
    assert terminal_methods(turn) == ["create", "wait_for_exit", "output", "release"]
    assert turn.tools[0]["content"] == [{"type": "terminal", "terminalId": "t"}]
    assert "from the editor" in results(client)
    assert "'code': 4" in results(client)
    assert list(folder.iterdir()) == []


def test_a_terminal_is_in_its_call_before_its_release_though_updates_lag(new_client, folder):
    client = new_client("--allow", "shell", "--sandbox", "off")
    client.offer(terminal=True)
    session = client.new(folder)
    client.reading.clear()
    # In separate reads, these fill the pipe and then the queue.
    flood = [{"do": "text", "text": "x", "size": 300_000}, {"do": "delay", "seconds": 0.1}]
    client.begin(session, *flood, *flood, call("shell_stream", command="true"), DONE)

    def answer_unread(report):
        # An answer that comes before its request is dropped.
        for request_id in range(3):
            client.send(id=request_id, result={"terminalId": "t", "exitCode": 0, "output": ""})
        return report["runs"][0]["execs"][1]["results"][1]

    client.fake.wait_for(answer_unread, PATIENCE)
    client.reading.set()
    before_release = client.until(lambda each: each.get("method") == "terminal/release")
    assert [tool["content"] for tool in before_release.tools] == [
        [{"type": "terminal", "terminalId": "t"}]
    ]


def test_a_command_that_times_out_in_the_terminal_still_gives_its_output(client, with_terminal):
    client.handlers |= {"terminal/wait_for_exit": None, "terminal/kill": lambda _: {}}
    turn = client.play(with_terminal, call("shell_stream", command="sleep 99", timeout=50), DONE)
    assert terminal_methods(turn) == ["create", "wait_for_exit", "kill", "output", "release"]
    assert turn.tools[0]["status"] == "failed"
    assert "from the editor" in results(client)


def test_a_cancel_ends_the_clients_terminal(client, with_terminal):
    del client.handlers["terminal/wait_for_exit"]
    prompt = client.begin(with_terminal, call("shell_stream", command="sleep 99"))
    client.expect("terminal/wait_for_exit")
    client.cancel(with_terminal)
    assert terminal_methods(client.finish(prompt)) == ["kill", "release"]


def test_a_terminal_that_is_made_after_the_cancel_is_released_too(client, with_terminal):
    del client.handlers["terminal/create"]
    prompt = client.begin(with_terminal, call("shell_stream", command="sleep 99"))
    asked = client.expect("terminal/create")
    client.cancel(with_terminal)
    client.finish(prompt)
    client.send(id=asked["id"], result={"terminalId": "late"})
    assert client.expect("terminal/release")["params"]["terminalId"] == "late"


def test_a_server_that_cannot_start_is_reported_and_the_turn_goes_on(client, folder):
    server = {"name": "gone", "command": str(folder / "absent"), "args": [], "env": []}
    turn = client.play(client.new(folder, [server]), DONE)
    assert "[caret-bridge] gone:" in turn.said("agent_thought_chunk")
    assert (turn.said(), turn.result) == ("Done.", {"stopReason": "end_turn"})


def test_the_clients_http_server_gets_its_headers(client, folder):
    with http_server() as server:
        headers = [{"name": "Authorization", "value": CREDENTIAL}]
        named = {"type": "http", "name": "n", "url": server.url, "headers": headers}
        client.play(client.new(folder, [named]), use("n_who", word="caret"), DONE)
    assert json.loads(client.last_run["tool_results"][0]["text"])["got"] == {"word": "caret"}


@pytest.mark.parametrize("method", ["load", "resume"])
def test_a_reopened_session_has_the_servers_that_are_named_then(client, session, folder, method):
    server = {"name": "My notes / 2", "env": [], **PROGRAM}
    client.call(f"session/{method}", sessionId=session, cwd=str(folder), mcpServers=[server])
    (tool,) = client.play(session, {"do": "tools", "calls": [{}]}, DONE).tools
    assert (tool["name"], tool["status"]) == ("My notes / 2/who", "completed")


def test_flags_change_what_is_asked_and_denied_servers_are_left_alone(new_client, folder):
    # Servers start once this has been read, and a FIFO shows at once whether it has a reader.
    os.mkfifo(config := folder.with_name("mcp.json"))
    flags = "--allow", "write", "--deny", "shell,fetch,mcp", "--model", "unlisted"
    client = new_client(*flags, "--mcp-config", config)
    session = client.new(folder, [{"name": "s", "command": "touch", "args": ["ran"], "env": []}])
    turn = client.play(session, write("a"), call("shell", command="touch ran"), DONE)
    assert [tool["status"] for tool in turn.tools] == ["completed", "failed"]
    assert (turn.params(ASK), client.last_run["model"]) == ([], "unlisted")
    assert not (folder / "ran").exists()
    with pytest.raises(OSError, match=os.strerror(errno.ENXIO)):
        os.open(config, os.O_WRONLY | os.O_NONBLOCK)


def test_a_flag_keeps_commands_out_of_the_clients_terminal(without_listing, folder):
    client = without_listing
    client.offer(terminal=True)
    turn = client.play(client.new(folder), call("shell_stream", command="touch ran"), DONE)
    assert terminal_methods(turn) == []
    assert (folder / "ran").exists()


def test_the_directory_carries_over_in_the_clients_terminal(client, with_terminal, folder):
    def create(params):
        subprocess.run([params["command"], *params["args"]], cwd=params["cwd"], check=True)
        return {"terminalId": "t"}

    (folder / "src").mkdir()
    client.handlers["terminal/create"] = create
    steps = [call("shell_stream", command=each) for each in ("cd src", "true")]
    created = client.play(with_terminal, *steps, DONE).params("terminal/create")
    assert [each["cwd"] for each in created] == [str(folder), str(folder / "src")]


def offer_terminal(client):
    client.offer(terminal=True)
    client.handlers = {
        ASK: lambda asked: choose("allow_always" if len(asked["options"]) > 2 else "allow_once"),
        "terminal/create": lambda _: {"terminalId": "t"},
        "terminal/wait_for_exit": lambda _: {"exitCode": 0},
        "terminal/output": lambda _: {"output": "", "truncated": False},
    }


def option_kinds(turn):
    return [[option["kind"] for option in asked["options"]] for asked in turn.params(ASK)]


@pytest.mark.outside
def test_the_clients_terminal_is_no_way_round_the_sandbox(new_client, folder, tmp_path):
    client = new_client()
    (tmp_path / "home/notes").write_text("made-up secret")
    offer_terminal(client)
    unconfined = call("shell_stream", command="make", requested_sandbox_policy={"type": 1})
    steps = [call("shell_stream", command=each) for each in ("touch ran", "cat ~/notes")]
    turn = client.play(client.new(folder), *steps, unconfined, unconfined, DONE)
    assert ["allow_always" in kinds for kinds in option_kinds(turn)] == [True, True, False, False]
    assert [each["args"][1] for each in turn.params("terminal/create")] == ["make", "make"]
    assert (folder / "ran").exists()
    assert "made-up secret" not in results(client)


def test_with_no_sandbox_each_command_in_the_clients_terminal_is_asked_about(new_client, folder):
    client = new_client("--allow", "shell", "--sandbox-backend", "bubblewrap", PATH=folder)
    offer_terminal(client)
    turn = client.play(client.new(folder), *[call("shell_stream", command="make")] * 2, DONE)
    assert option_kinds(turn) == [["allow_once", "reject_once"]] * 2
    cause = "bubblewrap is not installed" if sys.platform == "linux" else "only for Linux"
    assert cause in str(turn.params(ASK)[0]["toolCall"]["content"])
    assert len(turn.params("terminal/create")) == 2
