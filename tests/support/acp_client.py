"""A bare ACP client, which can also send what no SDK would. It checks every message it gets."""

import json
import uuid
from itertools import count

from tests.support.acp_schema import check_message
from tests.support.host import Piped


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


class Client(Piped):
    def __init__(self, flags, environment, fake, scripts):
        super().__init__(["acp", *flags], environment)
        self.environment, self.fake, self._scripts = environment, fake, scripts
        # By method: what answers the agent's request. With none, or None, it stays open.
        self.handlers = {}
        self._ids = count()
        self._methods = {}

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def start(self, method, **params):
        request_id = next(self._ids)
        self._methods[request_id] = method
        self.send(id=request_id, method=method, params=params)
        return request_id

    def receive(self):
        message = json.loads(self.next_line())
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
        exchange = self.finish(self.start(method, **params))
        if method in ("session/new", "session/load", "session/resume") and "result" in exchange[-1]:
            self.commands = self.receive()["params"]["update"]["availableCommands"]
        return exchange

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
