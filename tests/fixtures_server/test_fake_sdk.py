"""The fake of the SDK Bridge program, as a client of its own sees it."""

import http.client
import http.server
import json
import struct
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from bridge.testing.scenario import ScenarioError
from bridge.testing.sdk.launcher import write_launcher
from tests.support.calls import until
from tests.support.host import PATIENCE
from tests.support.sdk_rig import FakeSdk

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and file modes")
SERVICES = {"Shutdown": "BridgeControl", "SetToolCallback": "BridgeControl", "ListModels": "Cursor"}
READY = "cursor-sdk-bridge ready "
SAY = {"do": "text", "text": "Hi"}


class Client:
    def __init__(self, fake, **variables):
        self.fake, self.cwd = fake, fake.folder / "empty"
        self.cwd.mkdir(exist_ok=True)
        self.process = subprocess.Popen(
            [fake.launcher],
            env={"HOME": str(fake.folder), "TMPDIR": str(fake.folder), **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        line = next(line for line in self.process.stderr if line.startswith(READY))
        self.ready = json.loads(line.removeprefix(READY))
        self.token = Path(self.ready["authTokenFile"]).read_text().strip()
        threading.Thread(target=self._drain, daemon=True).start()

    def _drain(self):
        with self.process:
            self.process.stderr.read()

    def post(self, method, body, kind):
        connection = http.client.HTTPConnection("127.0.0.1", self.ready["port"], timeout=PATIENCE)
        path = f"/sdk.v1.Sdk{SERVICES.get(method, 'Agent')}Service/{method}"
        headers = {"authorization": f"Bearer {self.token}", "content-type": kind}
        connection.request("POST", path, body, headers | {"connection": "close"})
        return connection.getresponse()

    def call(self, method, **body):
        with self.post(method, json.dumps(body), "application/json") as response:
            return json.load(response)

    def options(self, local=(), **changes):
        options = {"apiKey": "secret", "model": {"id": "default"}, "tools": {}}
        options |= {"local": {"cwd": [str(self.cwd)], **dict(local)}} | changes
        return {name: value for name, value in options.items() if value is not None}

    def create(self, **changes):
        return self.call("CreateAgent", options=self.options(**changes))["agentId"]

    def send(self, agent, steps, **options):
        message = {"text": self.fake.marker(steps)}
        body = {"agentId": agent, "message": message, "options": {"enableDeltas": True, **options}}
        data = json.dumps(body).encode()
        framed = struct.pack(">BI", 0, len(data)) + data
        with self.post("Send", framed, "application/connect+json") as response:
            while head := response.read(5):
                yield json.loads(response.read(struct.unpack(">BI", head)[1]))


def kinds(frames):
    """The type of each frame but the keepalives and those of later versions."""
    named = [value.get("type", key) for f in frames for key, value in f.items() if key != "offset"]
    return [name for name in named if name != "later"]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with FakeSdk(tmp_path_factory.mktemp("sdk")) as fake:
        yield Client(fake)


@pytest.fixture
def answers(client):
    """A callback endpoint, which gives the answers in this list in turn."""
    queued = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            while self.rfile.read(int(self.rfile.readline(), 16) + 2) != b"\r\n":
                pass
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(queued.pop(0)).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        client.call("SetToolCallback", url=f"http://127.0.0.1:{server.server_port}", authToken="t")
        yield queued
        server.shutdown()


def test_a_run_has_the_order_of_the_real_one(client, answers):
    answers.append({"result": {"content": [{"type": "text", "text": "42"}]}})
    agent = client.create(tools={"names": ["mcp"]}, local={"customTools": {"lookup": {}}})
    steps = [{"do": "thinking", "text": "Hm"}, SAY, "tools", {"do": "text", "text": "{{results}}"}]
    frames = list(client.send(agent, steps))
    assert " ".join(kinds(frames)) == (
        "status thinking-delta thinking thinking-completed thinking text-delta assistant "
        "tool-call-started tool_call tool-call-completed tool_call text-delta assistant "
        "step-completed turn-ended usage status result done"
    )
    assert frames[-3]["result"]["result"]["result"] == "42"
    assert client.fake.report()["runs"][-1]["tool_results"][0]["text"] == "42"
    assert "secret" not in json.dumps(client.fake.report())


def test_a_result_without_content_fails_the_run(client, answers):
    answers.append({"result": {}})
    agent = client.create(tools={"names": ["mcp"]}, local={"customTools": {"lookup": {}}})
    result = list(client.send(agent, ["tools", SAY]))[-3]["result"]["result"]
    assert "needs `content`" in result["errorMessage"]
    assert client.fake.report()["violations"][-1]["rule"] == "tool_result"


@pytest.mark.parametrize("method", ["CreateAgent", "ResumeAgent"])
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tools": None}, "all of Cursor's own tools are on"),
        ({"tool": {}}, "tool is an unknown field"),
        ({"tools": {"names": ["task"]}}, "task would run outside"),
        ({"local": {"customTools": {"a": {}}}}, "hidden unless `mcp`"),
        ({"local": {"settingSources": ["SETTING_SOURCE_ALL"]}}, "must not be set"),
        ({"local": {"cwd": []}}, "one folder"),
        ({"apiKey": None}, "no `apiKey`"),
        ({"model": {"id": "a", "params": [{"id": "fast", "value": True}]}}, "wrong type"),
    ],
)
def test_options_that_would_fail_open_are_violations(client, method, changes, words):
    assert words in client.call(method, options=client.options(**changes))["message"]
    assert words in client.fake.report()["violations"][-1]["message"]


def test_the_probe_is_refused_and_is_no_violation(client):
    before = client.fake.report()["violations"]
    refusal = client.call("CreateAgent", options={"tools": {"names": ["made-up"]}})
    assert (refusal["code"], client.fake.report()["violations"]) == ("invalid_argument", before)


def test_only_a_cancel_ends_a_run_or_frees_a_new_agent(client):
    for steps in (None, ["hang"], ["close"]):
        agent = client.create()
        if steps:
            frames = client.send(agent, [SAY, *steps])
            next(frames)
            frames.close()
        client.call("CloseAgent", agentId=agent)
        assert "not terminal" in client.call("DeleteAgent", agentId=agent)["message"]
        (run,) = client.call("ListRuns", agentId=agent)["items"]
        assert client.call("CancelRun", runId=run["runId"]) == {}
        assert client.call("DeleteAgent", agentId=agent) == {}


def test_a_run_that_a_death_left_open_needs_force(tmp_path):
    with FakeSdk(tmp_path) as fake:
        first = Client(fake)
        store = {"store": {"type": "jsonl", "rootDir": str(tmp_path / "store")}}
        agent = first.create(local=store)
        list(first.send(agent, [SAY]))
        with pytest.raises(http.client.IncompleteRead):
            list(first.send(agent, [SAY, "sdk_die"]))
        second = Client(fake)
        lost = second.call("ResumeAgent", agentId=agent, options=second.options())
        assert lost["code"] == "not_found"
        second.call("ResumeAgent", agentId=agent, options=second.options(local=store))
        assert "already has active run" in next(second.send(agent, [SAY]))["error"]["message"]
        steps = [{"do": "text", "text": "{{history}}"}]
        frames = list(second.send(agent, steps, local={"force": True}))
        assert frames[-3]["result"]["result"]["result"].endswith("assistant: Hi\n")
        assert fake.report()["open"] == {"children": 1, "agents": 1, "runs": 0}


def test_the_server_outlives_its_launcher_and_a_shutdown_waits_for_runs(tmp_path):
    with FakeSdk(tmp_path) as fake:
        client = Client(fake)
        client.process.terminate()
        until(lambda: client.process.poll() is not None)
        frames = client.send(client.create(), [SAY, "hang"])
        run = next(frames)["sdkMessage"]["message"]["run_id"]
        assert client.call("Shutdown") == {}
        assert any(frame == {} for frame in frames)
        assert fake.report()["open"] == {"children": 1, "agents": 1, "runs": 1}
        client.call("CancelRun", runId=run)
        assert kinds(frames) == ["status", "result", "done"]
        fake.wait_gone()


def test_an_inherited_variable_fails_every_agent(tmp_path):
    with FakeSdk(tmp_path) as fake:
        client = Client(fake, NODE_OPTIONS="--trace-warnings")
        assert "NODE_OPTIONS" in client.call("CreateAgent", options=client.options())["message"]


@pytest.mark.parametrize("name", ["gzip", "http-429", "flaky", "http1-only", "cloud-drops"])
def test_a_scenario_without_a_meaning_is_refused_by_name(tmp_path, name):
    with pytest.raises(ScenarioError, match=f'"{name}" has no meaning with --runtime sdk: '):
        write_launcher(name, tmp_path)
