"""A bare ACP client, which can also send what no SDK would. It checks every message it gets."""

import json
import queue
import subprocess
import threading
import uuid
from contextlib import suppress
from itertools import count

from tests.acp_front.published_schema import check_message
from tests.host import COMMAND, PATIENCE


def text(words):
    return {"type": "text", "text": words}


def choose(option):
    return {"outcome": {"outcome": "selected", "optionId": option}}


class RefusalError(Exception):
    """Raise it in a handler to answer with this code and message."""


class Exchange(list):
    """The messages up to one response, which is the last."""

    @property
    def result(self):
        assert "result" in self[-1], self[-1]
        return self[-1]["result"]

    @property
    def error(self):
        assert "error" in self[-1], self[-1]
        return self[-1]["error"]

    def params(self, method):
        return [message["params"] for message in self if message.get("method") == method]

    def updates(self, *kinds):
        updates = [params["update"] for params in self.params("session/update")]
        return [update for update in updates if not kinds or update["sessionUpdate"] in kinds]

    def said(self, kind="agent_message_chunk"):
        return "".join(update["content"].get("text", "") for update in self.updates(kind))

    @property
    def tools(self):
        """Each tool call, as its updates leave it."""
        calls = {}
        for update in self.updates("tool_call", "tool_call_update"):
            assert (update["sessionUpdate"] == "tool_call") == (update["toolCallId"] not in calls)
            calls.setdefault(update["toolCallId"], {}).update(update)
        return list(calls.values())


class Client:
    def __init__(self, flags, environment, fake, scripts):
        self.fake, self._scripts = fake, scripts
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen([COMMAND, "acp", *flags], env=environment, **pipes)
        # By method: what answers the agent's request. With none, or None, it stays open.
        self.handlers = {}
        # Clear it to play a client that has stopped reading.
        self.reading = threading.Event()
        self.reading.set()
        self._ids = count()
        self._methods = {}
        self._lines = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        while self.reading.wait() and (line := self.process.stdout.readline()):
            self._lines.put(line)
        self._lines.put(b"")

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def start(self, method, **params):
        request_id = next(self._ids)
        self._methods[request_id] = method
        self.send(id=request_id, method=method, params=params)
        return request_id

    def receive(self):
        line = self._lines.get(timeout=PATIENCE)
        assert line, f"the agent exited: {self.process.stderr.read()}"
        message = json.loads(line)
        check_message(message, self._methods.get(message.get("id")))
        if "id" in message and (handler := self.handlers.get(message.get("method"))):
            try:
                if (result := handler(message["params"])) is not None:
                    self.send(id=message["id"], result=result)
            except RefusalError as refusal:
                code, reason = refusal.args
                self.send(id=message["id"], error={"code": code, "message": reason})
        return message

    def until(self, wanted):
        messages = Exchange([self.receive()])
        while not wanted(messages[-1]):
            messages.append(self.receive())
        return messages

    def expect(self, method):
        """The agent's next such request. Fails at once if a response comes first."""
        message = self.until(lambda message: message.get("method", method) == method)[-1]
        assert "method" in message, message
        return message

    def finish(self, request_id):
        return self.until(lambda message: "method" not in message and message["id"] == request_id)

    def call(self, method, **params):
        return self.finish(self.start(method, **params))

    def offer(self, **capabilities):
        return self.call("initialize", protocolVersion=1, clientCapabilities=capabilities).result

    def new(self, cwd, servers=(), **params):
        created = self.call("session/new", cwd=str(cwd), mcpServers=list(servers), **params)
        return created.result["sessionId"]

    def script(self, *steps):
        """A prompt that makes the fake play these steps."""
        name = uuid.uuid4().hex
        (self._scripts / f"{name}.json").write_text(json.dumps(["handshake", *steps]))
        return text(f"[[scenario:{name}]]")

    def begin(self, session, *steps):
        return self.start("session/prompt", sessionId=session, prompt=[self.script(*steps)])

    def play(self, session, *steps):
        return self.finish(self.begin(session, *steps))

    def say(self, session, words):
        return self.call("session/prompt", sessionId=session, prompt=[text(words)])

    def cancel(self, session):
        self.send(method="session/cancel", params={"sessionId": session})

    @property
    def last_run(self):
        return self.fake.wait_idle()["runs"][-1]

    def close(self):
        """Gives what the agent wrote on stderr."""
        self.reading.set()
        with suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        self._reader.join(PATIENCE)
        with self.process.stdout, self.process.stderr as stderr:
            return stderr.read()
