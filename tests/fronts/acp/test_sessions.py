"""Stored sessions, and the life of the process."""

import json
import signal
from datetime import datetime

import pytest

from tests.support.calls import call
from tests.support.host import PATIENCE

FLOOD = {"do": "text", "text": "x", "size": 65536, "repeat": 100000}


def listed(client, folder):
    return client.call("session/list", cwd=str(folder)).result["sessions"]


def test_a_closed_session_is_listed_resumed_and_deleted(client, session, folder):
    named = {"sessionId": session, "cwd": str(folder)}
    assert listed(client, folder) == [named]
    client.call("session/set_config_option", **named, configId="model", value="fake-fast")
    client.say(session, "My colour is teal.")
    assert client.call("session/close", **named).result == {}
    assert [info["title"] for info in listed(client, folder)] == ["My colour is teal."]
    assert listed(client, folder.parent) == []

    resumed = client.call("session/resume", **named)
    assert resumed.updates() == []
    assert resumed.result["configOptions"][1]["currentValue"] == "fake-fast"
    assert "teal" in client.play(session, {"do": "text", "text": "{{history}}"}).said()

    client.begin(session, "hang")
    for _ in range(2):
        assert client.call("session/delete", **named).result == {}
    assert listed(client, folder) == []
    assert client.call("session/load", **named, mcpServers=[]).error["code"] == -32002


def test_the_list_comes_in_pages(client, folder):
    sessions = {client.new(folder) for _ in range(101)}
    first = client.call("session/list", cwd=str(folder)).result
    rest = client.call("session/list", cwd=str(folder), cursor=first["nextCursor"]).result
    assert (len(first["sessions"]), list(rest)) == (100, ["sessions"])
    assert {info["sessionId"] for info in first["sessions"] + rest["sessions"]} == sessions


def test_a_session_opens_while_the_listing_is_down(without_listing, folder):
    client = without_listing
    session = client.new(folder)
    client.call("session/set_config_option", sessionId=session, configId="model", value="mine")
    assert client.say(session, "hi").result
    assert client.last_run["model"] == "mine"


def test_a_session_is_listed_under_the_folder_that_the_client_named(client, folder):
    (link := folder.with_name("link")).symlink_to(folder)
    session = client.new(link)
    client.say(session, "hi")
    (info,) = listed(client, link)
    assert (info["sessionId"], info["cwd"]) == (session, str(link))
    assert datetime.fromisoformat(info["updatedAt"]).tzinfo


def test_piped_requests_are_answered_before_the_exit(command, folder):
    requests = [("initialize", {"protocolVersion": 9}), ("session/new", {"cwd": str(folder)})]
    lines = [
        json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        for number, (method, params) in enumerate(requests)
    ]
    done = command(None, "acp", "--fake", stdin="\n".join(lines).encode())
    hello, created, _ = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, done.stderr, hello["result"]["protocolVersion"]) == (0, b"", 1)
    assert created["result"]["sessionId"]


@pytest.mark.parametrize("status", [0, 128 + signal.SIGTERM])
def test_the_end_of_input_or_a_signal_cancels_the_prompt(new_client, folder, status):
    client = new_client()
    prompt = client.begin(client.new(folder), {"do": "text", "text": "Hello"}, "hang")
    client.expect("session/update")
    client.process.terminate() if status else client.process.stdin.close()
    assert client.finish(prompt).result == {"stopReason": "cancelled"}
    assert client.process.wait(PATIENCE) == status
    assert client.last_run["ended"] == "cancelled"


def test_a_client_that_does_not_read_holds_the_service_back_and_not_the_exit(new_client, folder):
    client = new_client()
    session = client.new(folder)
    client.reading.clear()
    client.begin(session, FLOOD)
    sent_by_heartbeat = {}

    def has_stood_still(report):
        beats, sent = (report["runs"][0][key] for key in ("heartbeats", "sent_bytes"))
        sent_by_heartbeat.setdefault(beats, sent)
        return sent > 2**19 and list(sent_by_heartbeat.values())[-3:] == [sent] * 3

    client.fake.wait_for(has_stood_still, PATIENCE)
    client.process.terminate()
    assert client.process.wait(PATIENCE) == 128 + signal.SIGTERM
    assert client.last_run["sent_bytes"] < 2**24


@pytest.mark.parametrize("method", ["close", "delete", "load", "resume"])
def test_a_prompt_in_mid_permission_ends_before_what_displaces_it(client, session, folder, method):
    prompt = client.begin(session, {"do": "text", "text": "So far"}, call("shell", command="ls"))
    client.expect("session/request_permission")
    place = {"cwd": str(folder), "mcpServers": []} if method in ("load", "resume") else {}
    done = client.call(f"session/{method}", sessionId=session, **place)
    (ended,) = (m for m in done if "method" not in m and m["id"] == prompt)
    assert (ended["result"], "result" in done[-1]) == ({"stopReason": "cancelled"}, True)
    assert done.said() == ("So far" if method == "load" else "")
    listed = client.call("session/list", cwd=str(folder)).result["sessions"]
    assert len(listed) == (method != "delete")
    assert client.last_run["ended"] == "cancelled"
