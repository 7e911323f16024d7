"""Cursor's real cursor-sdk-bridge, with a made-up key and no network but loopback.

No model can answer here. `doctor --probe` checks the rest, with an account.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest
import trio

from bridge.core.bridge import bridge_with
from bridge.model.content import JsonSchema, Tool
from bridge.model.settings import Settings
from bridge.runtimes.sdk.child import Children
from bridge.runtimes.sdk.errors import SdkError, run_failure
from bridge.runtimes.sdk.options import Offer, agent_options
from tests.support.calls import until
from tests.support.family import living
from tests.support.host import COMMAND, NOWHERE, PATIENCE, Host, clean_environment
from tests.support.namespace import loopback_only

pytestmark = pytest.mark.outside

# Where `tools/test.py --all` installs it.
PROGRAM = Path(sys.prefix, "sdk-program", "bin", "cursor-sdk-bridge")
TOOL = Tool("weather", "The weather", JsonSchema({"type": "object", "properties": {}}))


def environment(home):
    return clean_environment(
        home,
        PATH=f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}",
        TMPDIR=home,
        CURSOR_SDK_BRIDGE_BIN=None,
        # The installed program is refused beside one. The namespace keeps it on this machine.
        CARET_BRIDGE_ENDPOINT=None,
        CURSOR_API_KEY="key_made_up_0123456789",
        CARET_BRIDGE_RUNTIME="sdk",
    )


def files_in(home):
    return sorted(str(path.relative_to(home)) for path in home.rglob("*") if path.is_file())


@pytest.mark.parametrize("how", [None, signal.SIGKILL])
@loopback_only
def test_it_is_found_fails_truthfully_and_leaves_nothing(tmp_path, how):
    host = Host((), environment(tmp_path))
    try:
        for events in (host.run(), host.request("account")):
            assert events.outcome == "connect_failed"
            assert "cannot reach Cursor: Network request failed" in events.end["error"]["message"]
        family = psutil.Process(host.process.pid).children(recursive=True)
        assert len(family) >= 2
        assert any(name.endswith("token") for name in files_in(tmp_path))
        if how:
            host.process.send_signal(how)
            until(lambda: not living(family))
    finally:
        assert host.close() == b""
    assert (living(family), files_in(tmp_path)) == ([], ["state/sdk/lock"])


@loopback_only
def test_the_doctor_tells_the_program_from_the_network(tmp_path):
    done = subprocess.run(
        [COMMAND, "doctor", "--json"],
        env=environment(tmp_path),
        capture_output=True,
        timeout=PATIENCE,
        check=False,
    )
    found = {check["check"]: check for check in json.loads(done.stdout)["checks"]}
    assert (done.returncode, found["sdk bridge"]["status"]) == (1, "ok")
    assert found["credential"]["detail"].startswith("connect_failed")


def keyless(child, offer, store=None):
    """Our real options. With a key, the program would need the network to make an agent."""
    options = agent_options(offer, "", {"id": "default", "params": []}, child.cwd, store)
    del options["apiKey"]
    return options


async def result_of_a_run(child, agent, *, cancel):
    options = {"enableDeltas": True, "local": {"force": True}}
    body = {"agentId": agent, "message": {"text": "hi"}, "options": options}
    messages = []
    async with child.stream("Send", body) as stream:
        while payloads := await stream.payloads():
            if cancel and not messages:
                run = json.loads(payloads[0])["sdkMessage"]["message"]["run_id"]
                await child.call("CancelRun", {"runId": run, "agentId": agent})
            messages += map(json.loads, payloads)
    return next(message["result"]["result"] for message in messages if "result" in message)


async def it_accepts_our_options_and_a_run_fails_for_want_of_a_network(start, _):
    child = await start()
    await child.call("SetToolCallback", {"url": NOWHERE, "authToken": "token"})
    for offer in (Offer(), Offer(web=["web_search", "web_fetch"]), Offer([TOOL])):
        agent = str(uuid.uuid4())
        options = keyless(child, offer) | {"agentId": agent}
        assert (await child.call("CreateAgent", {"options": options}))["agentId"] == agent
    result = await result_of_a_run(child, agent, cancel=False)
    failure = run_failure(result.get("errorCode", ""), result["errorMessage"], ())
    assert failure.code == "connect_failed", failure
    await child.call("CloseAgent", {"agentId": agent})
    await child.call("DeleteAgent", {"agentId": agent, "options": {"cwd": child.cwd}})


async def another_child_resumes_an_agent_until_its_folder_is_removed(start, home):
    first, second, agent = await start(), await start(), str(uuid.uuid4())
    options = keyless(first, Offer(), home / "agent")
    await first.call("CreateAgent", {"options": options | {"agentId": agent}})
    await result_of_a_run(first, agent, cancel=True)
    await first.call("CloseAgent", {"agentId": agent})
    resume = {"agentId": agent, "options": keyless(second, Offer(), home / "agent")}
    await second.call("ResumeAgent", resume)
    assert (await result_of_a_run(second, agent, cancel=True))["agentId"] == agent
    shutil.rmtree(home / "agent")
    with pytest.raises(SdkError) as refusal:
        await first.call("ResumeAgent", resume)
    assert refusal.value.agent_is_gone


CHECKS = {
    check.__name__: check
    for check in (
        it_accepts_our_options_and_a_run_fails_for_want_of_a_network,
        another_child_resumes_an_agent_until_its_folder_is_removed,
    )
}


@pytest.mark.parametrize("check", CHECKS)
@loopback_only
def test_through_our_client(tmp_path, check):
    # In a process of its own. Trio spawns from cached threads, which may be in any namespace.
    done = subprocess.run(
        [sys.executable, "-m", "tests.outside.test_sdk_program", check],
        cwd=Path(__file__).parents[2],
        env=environment(tmp_path),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr


async def main(check, home):
    async with bridge_with({}, Settings(state_dir=home / "state"), {}) as bridge:
        await check(lambda: Children(bridge.services, os.environ).current(), home)
    print("passed")


if __name__ == "__main__":
    trio.run(main, CHECKS[sys.argv[1]], Path.home())
