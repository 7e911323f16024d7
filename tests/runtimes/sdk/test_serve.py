"""`serve` on the child: batches of calls, and the agents of transient conversations."""

from contextlib import closing

import pytest

from tests.support.calls import until
from tests.support.host import clean_environment
from tests.support.sdk_rig import KEY, FakeSdk
from tests.support.sdk_runs import RESULTS, calls, update
from tests.support.serve_process import Server
from tests.support.steps import TEXT, do

TOOLS = [{"type": "function", "function": {"name": name}} for name in "ab"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with FakeSdk(home) as fake:
        server = Server(clean_environment(home, **fake.variables), *fake.flags, "--port", "0")
        yield server, fake
        assert server.close() == b""
        assert not fake.report()["violations"]


def chat(server, messages, **more):
    body = {"model": "auto", "messages": messages, "tools": TOOLS, **more}
    response = server.ask("/v1/chat/completions", body)
    assert response.status == 200, response.text
    return response.json["choices"][0]["message"]


@pytest.mark.parametrize("listed", [None, 2, 3], ids=["no count", "a true count", "and a look-up"])
def test_calls_that_come_apart_are_handed_over_together(served, listed):
    server, fake = served
    steps = [calls("a", wait=False), do("delay", seconds=0.3), calls("b", wait=False)]
    steps += [update("tool-requests-listed", callCount=listed)] if listed else []
    messages = [{"role": "user", "content": fake.marker([*steps, do("wait"), RESULTS])}]
    messages.append(said := chat(server, messages))
    for call in said["tool_calls"]:
        messages.append(
            {"role": "tool", "tool_call_id": call["id"], "content": call["function"]["name"]}
        )
    assert chat(server, messages)["content"] == "a\nb"


def test_one_branch_resumes_the_agent_and_another_gets_a_new_one(served):
    server, fake = served
    messages = [{"role": "user", "content": "Branches" + fake.marker([TEXT])}]
    messages.append(chat(server, messages))
    for word in ("left", "right"):
        chat(server, [*messages, {"role": "user", "content": word + fake.marker([TEXT])}])
    first, left, right = fake.wait_idle()["runs"][-3:]
    assert first["agent"] == left["agent"] != right["agent"]
    assert left["history"] == right["history"]


def test_an_agent_that_cannot_be_resumed_again_is_deleted(served):
    server, fake = served
    messages = [{"role": "user", "content": "Fails" + fake.marker([TEXT])}]
    messages.append(chat(server, messages))
    messages.append({"role": "user", "content": fake.marker([TEXT, do("error", code="internal")])})
    body = {"model": "auto", "messages": messages, "tools": TOOLS}
    assert server.ask("/v1/chat/completions", body).status >= 500
    agent = fake.wait_idle()["runs"][-1]["agent"]
    until(lambda: agent in [each["agentId"] for each in fake.requests("DeleteAgent")])


@pytest.mark.parametrize("program", ["missing", "damaged"])
def test_a_client_is_told_not_to_retry_without_a_usable_program(tmp_path, program):
    (tmp_path / "damaged").write_bytes(b"\0\1\2")
    (tmp_path / "damaged").chmod(0o755)
    flags = ("--runtime", "sdk", "--sdk-bridge", tmp_path / program, "--port", "0")
    with closing(Server(clean_environment(tmp_path, CURSOR_API_KEY=KEY), *flags)) as server:
        body = {"model": "auto", "messages": [{"role": "user", "content": "hi"}]}
        response = server.ask("/v1/chat/completions", body)
    assert (response.status, response.headers["x-should-retry"]) == (502, "false"), response.text
    assert "cursor-sdk>=" in response.text
