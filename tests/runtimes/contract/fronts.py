"""One way to run a turn through each front, so that a test says once what all must do."""

import base64
import json
import uuid
from dataclasses import dataclass, field

from tests.support.acp_client import Client, choose, text
from tests.support.host import Host, Transcript
from tests.support.serve_process import Server

LOOKUP = {"type": "object", "properties": {"key": {"type": "string"}}}


@dataclass
class Seen:
    """What a user saw of one turn. `outcome` is `completed`, `cancelled`, or an error's code."""

    outcome: str = ""
    text: str = ""
    thinking: str = ""
    # The arguments of the host's tool calls, and the number of permissions.
    calls: list = field(default_factory=list)
    asked: int = 0
    output_tokens: int | None = None


def _looked_up(arguments):
    return f"value of {arguments['key']}"


class Lines:
    def __init__(self, flags, environment):
        self.process = self._host = Host(flags, environment)

    def begin(self, workspace, servers=None):
        self._fields = {
            "conversation": uuid.uuid4().hex,
            "workspace": str(workspace),
            "builtin_tools": {"read": "allow", "write": "ask", "shell": "ask", "mcp": "ask"},
            "sandbox": "off",
            "mcp_servers": servers or {},
            "tools": [{"name": "lookup", "input_schema": LOOKUP}],
        }

    def turn(self, prompt, *, image=None, allow=True, cancel=False, **fields):
        parts = [{"type": "text", "text": prompt}]
        if image:
            parts.append({"type": "image", "mime_type": "image/png", "data": _base64(image)})
        host, seen, events = self._host, Seen(), Transcript()
        run = host.start(prompt=parts, **self._fields, **fields)
        while not events or events[-1]["type"] != "end":
            events.append(event := host.next_event())
            if event["type"] == "tool_call":
                seen.calls.append(event["arguments"])
                content = _looked_up(event["arguments"])
                host.send("tool_result", run, call=event["call"], content=content)
            elif event["type"] == "permission":
                seen.asked += 1
                host.send("answer", run, call=event["call"], allow=allow)
            elif event["type"] == "text" and cancel:
                host.send("cancel", run)
        seen.outcome, seen.text, seen.thinking = events.outcome, events.text, events.thinking
        seen.output_tokens = events.end.get("usage", {}).get("output_tokens")
        return seen

    def models(self):
        return [model["id"] for model in self._host.request("models").end["result"]["models"]]


class Serve:
    """A client of Chat Completions, which keeps its own history."""

    def __init__(self, flags, environment):
        self.process = self._server = Server(environment, *flags)

    def begin(self, workspace, servers=None):
        self._messages = []

    def turn(self, prompt, *, image=None, cancel=False, system=None, output_schema=None):
        parts = [{"type": "text", "text": prompt}]
        if image:
            url = f"data:image/png;base64,{_base64(image)}"
            parts.append({"type": "image_url", "image_url": {"url": url}})
        if system:
            self._messages.append({"role": "system", "content": system})
        self._messages.append({"role": "user", "content": parts})
        tools = [{"type": "function", "function": {"name": "lookup", "parameters": LOOKUP}}]
        body = {"model": "auto", "messages": self._messages, "tools": tools, "stream": True}
        body["stream_options"] = {"include_usage": True}
        if output_schema:
            form = {"name": "answer", "schema": output_schema}
            body["response_format"] = {"type": "json_schema", "json_schema": form}
        if cancel:
            return self._hang_up(body)
        seen = Seen()
        while not seen.outcome:
            self._take(self._server.ask("/v1/chat/completions", body), seen)
        return seen

    def _hang_up(self, body):
        connection = self._server.open("/v1/chat/completions", body)
        with connection.getresponse() as response:
            lines = (line for line in response if line.startswith(b"data: {"))
            deltas = (json.loads(line[5:])["choices"][0]["delta"] for line in lines)
            said = next(delta["content"] for delta in deltas if delta.get("content"))
        connection.close()
        self._server.wait_idle()
        return Seen("cancelled", said)

    def _take(self, response, seen):
        said, calls = "", {}
        for chunk in response.events or [response.json]:
            if "error" in chunk:
                seen.outcome = response.headers.get("x-caret-bridge-code") or chunk["error"]["code"]
            seen.output_tokens = (chunk.get("usage") or {}).get("completion_tokens")
            for delta in (choice["delta"] for choice in chunk.get("choices", ())):
                said += delta.get("content") or ""
                seen.thinking += delta.get("reasoning_content") or ""
                for piece in delta.get("tool_calls", ()):
                    if (call := calls.setdefault(piece["index"], piece)) is not piece:
                        call["function"]["arguments"] += piece["function"]["arguments"]
        seen.text += said
        made = [{key: call[key] for key in ("id", "type", "function")} for call in calls.values()]
        self._messages.append({"role": "assistant", "content": said, "tool_calls": made or None})
        for call in made:
            seen.calls.append(arguments := json.loads(call["function"]["arguments"]))
            result = {"role": "tool", "tool_call_id": call["id"], "content": _looked_up(arguments)}
            self._messages.append(result)
        if not made:
            seen.outcome = seen.outcome or "completed"

    def models(self):
        return [model["id"] for model in self._server.ask("/v1/models").json["data"]]


class Acp:
    def __init__(self, flags, environment):
        self.process = self._client = Client([*flags, "--sandbox", "off"], environment, None, None)
        self._client.offer()

    def begin(self, workspace, servers=None):
        listed = [{"name": name, "env": [], **server} for name, server in (servers or {}).items()]
        self._created = self._client.call("session/new", cwd=str(workspace), mcpServers=listed)

    def turn(self, prompt, *, image=None, allow=True, cancel=False):
        client, session, blocks = self._client, self._created.result["sessionId"], [text(prompt)]
        if image:
            blocks.append({"type": "image", "mimeType": "image/png", "data": _base64(image)})

        def decide(params):
            kind = "allow_once" if allow else "reject_once"
            return choose(next(one["optionId"] for one in params["options"] if one["kind"] == kind))

        def is_last(message):
            if cancel and "agent_message_chunk" in json.dumps(message):
                client.cancel(session)
            return "method" not in message

        client.handlers["session/request_permission"] = decide
        client.start("session/prompt", sessionId=session, prompt=blocks)
        got = client.until(is_last)
        seen = Seen(text=got.said(), thinking=got.said("agent_thought_chunk"))
        seen.asked = len(got.params("session/request_permission"))
        if "error" in got[-1]:
            seen.outcome = got.error["data"]["code"]
        else:
            seen.outcome = got.result["stopReason"].replace("end_turn", "completed")
        return seen

    def models(self):
        options = self._created.result["configOptions"]
        listed = next(option for option in options if option["id"] == "model")["options"]
        return [model["value"] for model in listed]


def _base64(data):
    return base64.b64encode(data).decode()


FRONTS = {"lines": Lines, "serve": Serve, "acp": Acp}
