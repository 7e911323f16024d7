"""The limit of our stack: Trio, h2 and protobuf, one task a run, and no checks, timers or tools."""

import json
import os
import socket
from urllib.parse import urlsplit

import h2.events
import trio
from h2.connection import H2Connection

from bridge.pb.run_pb2 import AgentClientMessage, AgentServerMessage

_URL = urlsplit(os.environ["CURSOR_API_URL"])
_HEADERS = [
    (":method", "POST"),
    (":scheme", "http"),
    (":authority", _URL.netloc),
    (":path", "/agent.v1.AgentService/Run"),
]
_idle: list[tuple[trio.socket.SocketType, H2Connection]] = []


def _say(**line: object) -> None:
    os.write(1, f"{json.dumps(line)}\n".encode())


async def _dial() -> tuple[trio.socket.SocketType, H2Connection]:
    wire, http = trio.socket.socket(), H2Connection()
    wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    await wire.connect((_URL.hostname, _URL.port))
    http.initiate_connection()
    return wire, http


async def _run(run: dict) -> None:
    wire, http = _idle.pop() if _idle else await _dial()
    action = {"user_message_action": {"user_message": {"text": run["prompt"]}}}
    request = AgentClientMessage(run_request={"action": action}).SerializeToString()
    http.send_headers(stream := http.get_next_available_stream_id(), _HEADERS)
    http.send_data(stream, len(request).to_bytes(5) + request, end_stream=True)
    body, ended = bytearray(), False
    while not ended:
        if output := http.data_to_send():
            await wire.send(output)
        for event in http.receive_data(await wire.recv(2**16)):
            ended |= isinstance(event, h2.events.StreamEnded)
            if isinstance(event, h2.events.DataReceived):
                body += event.data
                http.acknowledge_received_data(event.flow_controlled_length, stream)
        texts = []
        while len(body) >= 5 and len(body) >= (end := 5 + int.from_bytes(body[1:5])):
            if not body[0]:
                message = AgentServerMessage.FromString(bytes(body[5:end]))
                texts.append(message.interaction_update.text_delta.text)
            del body[:end]
        if text := b"".join(texts):
            _say(type="text", id=run["id"], text=text.decode())
    _idle.append((wire, http))
    _say(type="end", id=run["id"], status="completed")


async def _serve() -> None:
    _say(type="ready")
    rest = b""
    async with trio.open_nursery() as runs:
        async for data in trio.lowlevel.FdStream(0):
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                runs.start_soon(_run, json.loads(line))


if __name__ == "__main__":
    trio.run(_serve)
