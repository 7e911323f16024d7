"""Agent SDKs finish a tool loop and a typed answer, with nothing set but the URL and the key."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.outside.clients import Pi
from tests.support.host import clean_environment
from tests.support.namespace import loopback_only
from tests.support.serve_rig import calls, open_rig, say

pytestmark = [pytest.mark.outside, pytest.mark.timeout(900)]
PROGRAMS = Path(__file__).parent / "agent_sdks"
THOUGHT = {"do": "thinking", "text": "Hm."}
LOOP = (THOUGHT, say("Looking."), calls("a"), THOUGHT, calls("b"))
ANSWER = {"found": "AB", "count": 2}
IN_PROSE = say(f"Here it is:\n```json\n{json.dumps(ANSWER)}\n```")


def as_a_call(tool):
    """The way of pydantic-ai, and of the Vercel AI SDK with a Claude that it does not know."""
    return {"do": "tools", "calls": [{"name": tool, "arguments": ANSWER}]}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """A Python with the SDKs, whose pins are not those of the project."""
    folder, uv = tmp_path_factory.mktemp("agent-sdks"), [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    lock = PROGRAMS / "requirements.lock"
    subprocess.run([*uv, "pip", "install", "--python", folder, "-r", lock], check=True)
    return folder / "bin" / "python"


@loopback_only
def finishes(folder, command, endings, anthropic_path=""):
    """Runs the program once, for all the ways that `endings` names. Each must take one run."""
    with open_rig(folder) as rig:
        prompts = {name: rig.script(*LOOP, ending) for name, ending in endings.items()}
        environment = clean_environment(
            folder,
            OPENAI_BASE_URL=f"{rig.server.url}/v1",
            OPENAI_API_KEY=rig.server.token,
            ANTHROPIC_BASE_URL=rig.server.url + anthropic_path,
            ANTHROPIC_API_KEY=rig.server.token,
            OPENAI_AGENTS_DISABLE_TRACING=1,
            DO_NOT_TRACK=1,
        )
        done = subprocess.run(
            [*command, json.dumps(prompts)],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr[-3000:]
        printed = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        assert printed == [{"name": name, "answer": ANSWER} for name in endings]
        for name, prompt in prompts.items():
            (run,) = rig.runs(prompt)
            results = json.dumps(run["execs"])
            assert ('"A"' in results, '"B"' in results) == (True, True), name


def test_the_vercel_ai_sdk(tmp_path):
    node = next(PROGRAMS.parent.glob("node_modules/node-linux-*/bin/node"))
    ways = [
        f"{api}-{way}" for api in ("responses", "chat", "messages") for way in ("whole", "stream")
    ]
    endings = dict.fromkeys(ways, IN_PROSE) | {"unknown-whole": as_a_call("json")}
    finishes(tmp_path, [node, PROGRAMS / "vercel.mjs"], endings, "/v1")


def test_pydantic_ai(tmp_path, python):
    endings = {"anthropic:auto": as_a_call("final_result")}
    for model in ("openai:auto", "openai-chat:auto", "anthropic:claude-sonnet-4-5"):
        endings |= {model: as_a_call("final_result"), f"{model} native": IN_PROSE}
    finishes(tmp_path, [python, PROGRAMS / "with_pydantic_ai.py"], endings)


def test_openai_agents(tmp_path, python):
    endings = dict.fromkeys(("whole", "stream", "stored"), IN_PROSE)
    finishes(tmp_path, [python, PROGRAMS / "with_openai_agents.py"], endings)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@loopback_only
def test_pi_asks_again_after_a_dropped_connection(tmp_path, api):
    with open_rig(tmp_path) as rig:
        dropped = {"do": "if", "attempts": [1], "then": [say("Half"), "drop"]}
        marker = rig.script(dropped, say("Whole"))
        done = Pi.on(rig.server, tmp_path, api).run(marker)
        assert (done.status, done.said.strip(), len(rig.runs(marker))) == (0, "Whole", 2)
