"""The same turns give the same results on `local` and `sdk`, through every front."""

import json
import socket
import struct
import uuid
import zlib
from contextlib import ExitStack

import pytest

from tests.runtimes.contract.fronts import FRONTS
from tests.support.host import clean_environment
from tests.support.mcp_server import PROGRAM
from tests.support.sdk_rig import FakeSdk
from tests.support.steps import do
from tests.support.threaded_backend import ThreadedBackend

RUNTIMES = ("local", "sdk")
WITH_HOST_TOOLS = ("lines", "serve")
WITH_WORKSPACE = ("lines", "acp")
RESULTS = do("text", text="{{results}}")


class World:
    """Both fakes, and a front on either. The private endpoint of `sdk` only counts its callers."""

    def __init__(self, home, stack):
        self._home, self._stack, self._fronts = home, stack, {}
        self.child = stack.enter_context(FakeSdk(home))
        self.backend = ThreadedBackend("default", scenario_dir=self.child.folder)
        stack.enter_context(self.backend)
        self.trap = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.trap.setblocking(False)

    def start(self, name, runtime):
        if runtime == "sdk":
            flags, variables = self.child.flags, self.child.variables
            url = f"http://127.0.0.1:{self.trap.getsockname()[1]}"
        else:
            flags, variables, url = (), {}, self.backend.url
        environment = clean_environment(self._home, CARET_BRIDGE_ENDPOINT=url, **variables)
        front = FRONTS[name]([*flags, "--heartbeat-interval", "0.1"], environment)
        self._stack.callback(front.process.close)
        return front

    def shared(self, name, runtime):
        if (name, runtime) not in self._fronts:
            self._fronts[name, runtime] = self.start(name, runtime)
        return self._fronts[name, runtime]

    def script(self, *steps):
        return self.child.marker(["handshake", *steps])

    def check(self):
        assert self.child.wait_idle()["violations"] == []
        assert self.backend.wait_idle()["violations"] == []
        with pytest.raises(BlockingIOError):
            self.trap.accept()


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with ExitStack() as stack:
        yield World(tmp_path_factory.mktemp("home"), stack)


def through(*names):
    pairs = [(name, runtime) for name in names or FRONTS for runtime in RUNTIMES]
    return pytest.mark.parametrize("front", pairs, indirect=True, ids="-".join)


@pytest.fixture
def front(request, world, tmp_path):
    front = world.shared(*request.param)
    front.begin(tmp_path)
    yield front
    world.check()


def builtin(name, **arguments):
    return do("builtin", name=name, arguments=arguments)


def red_png():
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 3, 0, 0, 0)) + chunk(
        b"PLTE", b"\xff\0\0"
    )
    return (
        b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(b"\0\0")) + chunk(b"IEND", b"")
    )


@through()
def test_thinking_and_text_come_once_and_in_order(world, front):
    steps = do("thinking", text="Hm. ", repeat=2), do("text", text="é{{n}} 😀 ", repeat=50)
    seen = front.turn(world.script(*steps))
    assert (seen.outcome, seen.thinking) == ("completed", "Hm. Hm. ")
    assert seen.text == "".join(f"é{n} 😀 " for n in range(50))


@through(*WITH_HOST_TOOLS)
def test_usage_is_the_services(world, front):
    usage = {"input_tokens": 100, "output_tokens": 37}
    seen = front.turn(world.script(do("text", text="Hi"), do("finish", usage=usage)))
    assert seen.output_tokens == 37


@through(*WITH_HOST_TOOLS)
def test_parallel_calls_get_their_own_results(world, front):
    calls = [{"name": "lookup", "arguments": {"key": key}} for key in "abc"]
    seen = front.turn(world.script(do("text", text="Wait.\n"), do("tools", calls=calls), RESULTS))
    assert seen.outcome == "completed"
    assert sorted(call["key"] for call in seen.calls) == ["a", "b", "c"]
    assert sorted(seen.text.splitlines()) == ["Wait.", *(f"value of {key}" for key in "abc")]


@through(*WITH_HOST_TOOLS)
def test_the_system_prompt_reaches_the_model(world, front):
    seen = front.turn(world.script(do("text", text="{{rules}}")), system="Speak Welsh.")
    assert "Speak Welsh." in seen.text


@through(*WITH_HOST_TOOLS)
def test_a_json_answer_is_validated(world, front):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    prompt = world.script(do("text", text='Sure:\n```json\n{"n": 3}\n```'))
    seen = front.turn(prompt, output_schema=schema)
    assert (seen.outcome, json.loads(seen.text)) == ("completed", {"n": 3})


@through()
def test_an_image_reaches_the_model(world, front):
    seen = front.turn(world.script(do("text", text="{{known}}")), image=red_png())
    assert "red" in seen.text.split()


@through()
def test_a_conversation_resumes(world, front):
    front.turn("The parrot is called Quill. " + world.script(do("text", text="Noted.")))
    step = do("if", from_checkpoint=True, then=[do("text", text="{{recall}}")])
    assert "Quill" in front.turn("What is the parrot called? " + world.script(step)).text


@pytest.mark.parametrize("allow", [True, False])
@through(*WITH_WORKSPACE)
def test_an_edit_waits_for_the_user(world, front, tmp_path, allow):
    (tmp_path / "a.txt").write_bytes(b"one\r\ntwo\r\n")
    edit = builtin("edit", path="a.txt", edits=[{"old_text": "two", "new_text": "2"}])
    seen = front.turn(world.script(edit, do("text", text="Done.")), allow=allow)
    assert (seen.outcome, seen.asked) == ("completed", 1)
    assert (tmp_path / "a.txt").read_bytes() == (b"one\r\n2\r\n" if allow else b"one\r\ntwo\r\n")


@through(*WITH_WORKSPACE)
def test_a_command_runs_in_the_workspace(world, front, tmp_path):
    seen = front.turn(world.script(builtin("shell", command="echo ran> log"), do("text", text=".")))
    assert (seen.outcome, seen.asked) == ("completed", 1)
    assert (tmp_path / "log").read_text().strip() == "ran"


@through(*WITH_WORKSPACE)
def test_a_secret_file_is_asked_about(world, front, tmp_path):
    (tmp_path / ".env").write_text("KEY=canary")
    seen = front.turn(world.script(builtin("read", path=".env"), do("text", text=".")), allow=False)
    assert seen.asked == 1
    assert "canary" not in json.dumps([world.child.report(), world.backend.report()])


@through(*WITH_WORKSPACE)
def test_an_mcp_tool_is_run_by_the_bridge(world, front, tmp_path):
    front.begin(tmp_path, {"kit": PROGRAM})
    answer = json.dumps({"content": [{"type": "text", "text": "from the server"}]})
    call = {"name": "kit_who", "arguments": {"answer": answer}}
    seen = front.turn(world.script(do("tools", calls=[call]), RESULTS))
    assert (seen.outcome, seen.text.strip()) == ("completed", "from the server")


@through()
def test_a_cancel_ends_the_run_at_the_service(world, front):
    seen = front.turn(world.script(do("text", text="So far"), "hang"), cancel=True)
    assert (seen.outcome, seen.text) == ("cancelled", "So far")


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ([do("text", text="Half"), do("error", code="internal")], "upstream_error"),
        ([do("text", text="Half"), "drop"], "connection_lost"),
        (["finish"], "upstream_error"),
    ],
    ids=["error", "drop", "empty"],
)
@through()
def test_a_broken_answer_is_no_success(world, front, steps, code):
    assert front.turn(world.script(*steps)).outcome == code


@through()
def test_the_models_begin_with_auto(front):
    first, *others = front.models()
    assert first == "auto"
    assert others


def test_a_conversation_moves_between_runtimes_and_processes(world):
    name, facts = uuid.uuid4().hex, []
    for turn, runtime in enumerate(["local", "sdk", "sdk", "local", "sdk"]):
        host = world.start("lines", runtime).process
        prompt = f"fact-{turn} {world.script(do('text', text='{{history}}.'))}"
        told = host.run(prompt, conversation=name)
        heard = [line.split()[1] for line in told.text.splitlines() if line.startswith("user: ")]
        assert list(dict.fromkeys(heard)) == facts
        assert told.end["turn"] == turn + 1
        facts.append(f"fact-{turn}")
        assert host.close() == b""
    world.check()
