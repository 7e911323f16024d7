import re
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support.acp_client import RefusalError
from tests.support.host import COMMAND, PATIENCE


def approve(page):
    build_opener(ProxyHandler({})).open(page["url"], timeout=PATIENCE).close()
    return {"action": "accept"}


def log_in(client):
    client.offer(elicitation={"url": {}})
    client.handlers["elicitation/create"] = approve
    return client.call("authenticate", methodId="browser")


def test_a_login_is_asked_for_once_and_a_logout_ends_it(logged_out, folder):
    client, place = logged_out, {"cwd": str(folder), "mcpServers": []}
    assert [method["id"] for method in client.offer()["authMethods"]] == ["browser"]
    assert client.call("session/new", **place).error["code"] == -32000

    login = log_in(client)
    (page,) = login.params("elicitation/create")
    assert page["url"].startswith(client.fake.url)
    assert login.params("elicitation/complete") == [{"elicitationId": page["elicitationId"]}]
    assert not client.call("authenticate", methodId="browser").params("elicitation/create")
    session = client.new(folder)
    assert client.say(session, "hi").result

    assert client.call("logout").result == {}
    assert client.say(session, "hi").error["code"] == -32000
    assert client.call("session/new", **place).error["code"] == -32000


def link_in(error):
    assert error["code"] == -32000
    return re.search(r"http://\S+", error["message"])[0]


def test_a_login_without_a_browser_shows_its_link_at_once_and_goes_on(logged_out, folder):
    client = logged_out
    assert client.call("auth/status").result == {"state": "unauthenticated"}
    links = {link_in(client.call("authenticate", methodId="browser").error) for _ in range(2)}
    (link,) = links
    assert link.startswith(client.fake.url)
    approve({"url": link})
    status = client.expect("auth/status_update")["params"]
    assert (status["state"], status["accounts"][0]["label"]) == ("authenticated", "Cursor login")
    assert client.call("authenticate", methodId="browser").result == {}
    assert client.say(client.new(folder), "hi").result
    assert client.call("logout").params("auth/status_update") == [{"state": "unauthenticated"}]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have a browser of their own")
@pytest.mark.parametrize(
    "variables", [{"BROWSER": "false"}, {"DISPLAY": ":99", "SSH_CONNECTION": "a 1 b 22"}]
)
def test_a_browser_that_the_user_would_not_see_is_not_waited_for(new_client, variables):
    scenario = {"auth": {"login": "browser"}}
    client = new_client(scenario=scenario, CURSOR_ACCESS_TOKEN=None, TERM=None, **variables)
    assert link_in(client.call("authenticate", methodId="browser").error)


def test_a_login_can_be_cancelled(logged_out):
    logged_out.offer(elicitation={"url": {}})
    login = logged_out.start("authenticate", methodId="browser")
    logged_out.expect("elicitation/create")
    logged_out.send(method="$/cancel_request", params={"requestId": login})
    assert logged_out.finish(login).error["code"] == -32800


def test_the_sdk_runtime_offers_only_a_key(new_client):
    client = new_client("--runtime", "sdk", CURSOR_ACCESS_TOKEN=None)
    assert [it["id"] for it in client.offer(auth={"terminal": True})["authMethods"]] == ["api-key"]
    (method,) = client.offer()["authMethods"]
    error = client.call("authenticate", methodId=method["id"]).error
    assert error["code"] == -32000
    assert "caret-bridge login --api-key" in error["message"] == method["description"]


def test_the_status_follows_what_the_service_says_of_a_run(client, session):
    assert client.call("auth/status").result["state"] == "authenticated"
    refused = client.play(session, {"do": "error", "code": "unauthenticated"})
    taken = client.say(session, "hi")
    states = [each.params("auth/status_update")[0]["state"] for each in (refused, taken)]
    assert states == ["unauthenticated", "authenticated"]


def withdraw(_):
    raise RefusalError(-32800, "Cancelled")


@pytest.mark.parametrize(
    "handler", [lambda _: {"action": "decline"}, lambda _: {"action": "cancel"}, withdraw]
)
def test_a_login_that_the_user_turns_down_is_over(logged_out, handler):
    logged_out.offer(elicitation={"url": {}})
    logged_out.handlers["elicitation/create"] = handler
    assert logged_out.call("authenticate", methodId="browser").error["code"] == -32800


def test_the_terminal_login_stores_a_key_that_the_running_agent_uses(logged_out, folder):
    client = logged_out
    *_, method = client.offer(auth={"terminal": True})["authMethods"]
    assert client.call("session/new", cwd=str(folder), mcpServers=[]).error["code"] == -32000
    login = [COMMAND, "acp", *method["args"]]
    subprocess.run(login, input=b"key_1234\n", env=client.environment, check=True, timeout=PATIENCE)
    assert client.say(client.new(folder), "hi").result


def test_a_login_that_the_service_has_revoked_does_not_pass_for_one(logged_out, folder):
    assert log_in(logged_out).result == {}
    logged_out.fake.expire_tokens()
    assert len(log_in(logged_out).params("elicitation/create")) == 1
    assert logged_out.say(logged_out.new(folder), "hi").result


def test_a_logout_that_a_variable_defeats_is_no_success(client):
    assert "CURSOR_ACCESS_TOKEN is set" in client.call("logout").error["message"]
