"""A small blocking client of the protocol, which does only what a test tells it to."""

import contextlib
import gzip
import hashlib
import http.client
import json
import socket
import ssl
import struct
import uuid

import h2.config
import h2.connection
import h2.events
from google.protobuf import json_format, struct_pb2

from bridge.pb.http1_pb2 import BidiAppendRequest, BidiRequestId
from bridge.pb.run_pb2 import AgentClientMessage, AgentServerMessage

RUN = "/agent.v1.AgentService/Run"
APPEND = "/aiserver.v1.BidiService/BidiAppend"
PATIENCE = 30


def headers(content_type="application/connect+proto", **changes):
    usual = {
        "authorization": "Bearer secret-token",
        "content-type": content_type,
        "connect-protocol-version": "1",
        "x-request-id": str(uuid.uuid4()),
        "x-cursor-client-type": "cli",
        "x-cursor-client-version": "cli-test",
        "x-ghost-mode": "true",
    }
    merged = usual | {name.replace("_", "-"): value for name, value in changes.items()}
    return {name: value for name, value in merged.items() if value is not None}


def enveloped(payload):
    return struct.pack(">BI", 0, len(payload)) + payload


def tool(name, schema=None):
    value = json_format.ParseDict(schema or {"type": "object"}, struct_pb2.Value())
    encoded = value.SerializeToString()
    return {"name": name, "tool_name": name, "provider_identifier": "t", "input_schema": encoded}


def run_request(prompt="hi", tools=(), model="default", **changes):
    fields = {
        "conversation_state": {},
        "action": {"user_message_action": {"user_message": {"text": prompt, "message_id": "m"}}},
        "model_details": {"model_id": model},
        "conversation_id": str(uuid.uuid4()),
        "mcp_tools": {"mcp_tools": list(tools)},
    }
    return fields | changes


class Turn:
    """The client's side of a run, over any transport. A subclass gives `write` and `read`."""

    def __init__(self, blobs=None):
        self.blobs = {} if blobs is None else blobs
        self.messages = []
        self.flags = []
        self.buffer = bytearray()
        self.end = None
        self.checkpoint = None

    def store(self, message):
        data = json.dumps(message).encode()
        self.blobs[hashlib.sha256(data).digest()] = data
        return hashlib.sha256(data).digest()

    def send(self, **fields):
        self.write(AgentClientMessage(**fields).SerializeToString())

    def next(self):
        """The next message; None at the end-stream, or when the stream is over."""
        while len(self.buffer) < 5 or len(self.buffer) < 5 + int.from_bytes(self.buffer[1:5]):
            if not self.read():
                return None
        flags, length = struct.unpack_from(">BI", self.buffer)
        payload = bytes(self.buffer[5 : 5 + length])
        del self.buffer[: 5 + length]
        self.flags.append(flags)
        payload = gzip.decompress(payload) if flags & 1 else payload
        if flags & 2:
            self.end = json.loads(payload)
            return None
        self.messages.append(AgentServerMessage.FromString(payload))
        return self.messages[-1]

    def until(self, kind):
        """Answers everything up to the first message of this kind, and returns that."""
        while not (message := self.next()).HasField(kind):
            self.answer(message)
        return getattr(message, kind)

    def play(self, request=None):
        if request is not None:
            self.send(run_request=request)
        while (message := self.next()) is not None:
            self.answer(message)
        return self

    def answer(self, message):
        match message.WhichOneof("message"):
            case "exec_server_message":
                self.answer_exec(message.exec_server_message)
            case "kv_server_message":
                self.answer_kv(message.kv_server_message)
            case "interaction_query":
                query = message.interaction_query
                case = {kind: {}} if (kind := query.WhichOneof("query")) else {}
                self.send(interaction_response={"id": query.id, **case})
            case "conversation_checkpoint_update":
                self.checkpoint = message.conversation_checkpoint_update

    def answer_exec(self, asked, close=True):
        ids = {"id": asked.id, "exec_id": asked.exec_id}
        if asked.HasField("request_context_args"):
            rule = {"full_path": "a.mdc", "content": "Be brief.", "type": {"always": {}}}
            result = {"success": {"request_context": {"rules": [rule]}}}
            self.send(exec_client_message={**ids, "request_context_result": result})
        elif asked.mcp_args.smart_mode_approval_only:
            self.send(exec_client_message={**ids, "mcp_result": {"approved": {}}})
        elif asked.HasField("mcp_args"):
            result = {"success": {"content": [{"text": {"text": f"ran {asked.mcp_args.name}"}}]}}
            self.send(exec_client_message={**ids, "mcp_result": result})
        else:
            self.send(exec_client_control_message={"throw": {"id": asked.id, "error": "no"}})
        if close:
            self.send(exec_client_control_message={"stream_close": {"id": asked.id}})

    def answer_kv(self, asked):
        if asked.HasField("set_blob_args"):
            self.blobs[asked.set_blob_args.blob_id] = asked.set_blob_args.blob_data
            self.send(kv_client_message={"id": asked.id, "set_blob_result": {}})
        else:
            result = {"blob_data": self.blobs.get(asked.get_blob_args.blob_id)}
            self.send(kv_client_message={"id": asked.id, "get_blob_result": result})

    @property
    def text(self):
        return b"".join(m.interaction_update.text_delta.text for m in self.messages).decode()

    @property
    def error(self):
        return self.end["error"]


class _Surviving(h2.connection.H2Connection):
    def _receive_goaway_frame(self, frame):
        event = h2.events.ConnectionTerminated()
        event.error_code, event.last_stream_id = frame.error_code, frame.last_stream_id
        return [], [event]


def connect(fake, alpn=("h2",)):
    connection = socket.create_connection(("127.0.0.1", fake.port), PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not fake.ca_file:
        return connection
    context = ssl.create_default_context(cafile=fake.ca_file)
    context.set_alpn_protocols(alpn)
    return context.wrap_socket(connection, server_hostname="127.0.0.1")


def opened_stream(path=RUN, method="POST", **header_changes):
    state = _Surviving(h2.config.H2Configuration(header_encoding="utf-8"))
    state.initiate_connection()
    pseudo = {":method": method, ":scheme": "http", ":authority": "fake", ":path": path}
    state.send_headers(1, list((pseudo | headers(**header_changes)).items()))
    return state


class Http2Turn(Turn):
    def __init__(self, fake, path=RUN, method="POST", blobs=None, **header_changes):
        super().__init__(blobs)
        self.socket = connect(fake)
        self.events = []
        self.over = None
        self.state = opened_stream(path, method, **header_changes)
        self.flush()

    def flush(self):
        self.socket.sendall(self.state.data_to_send())

    def write(self, payload):
        self.write_body(enveloped(payload))

    def write_body(self, data):
        while data and self.over in (None, "end"):
            room = min(self.state.local_flow_control_window(1), 16384)
            if room:
                self.state.send_data(1, data[:room])
                self.flush()
                data = data[room:]
            elif not self.read():
                return

    def half_close(self):
        self.state.end_stream(1)
        self.flush()

    def reset(self, code=8):
        self.state.reset_stream(1, code)
        self.flush()

    def read(self):
        if self.over:
            return False
        try:
            data = self.socket.recv(1 << 16)
        except ConnectionResetError:
            self.over = "tcp reset"
            return False
        if not data:
            self.over = "eof"
            return False
        for event in self.state.receive_data(data):
            self.events.append(event)
            if isinstance(event, h2.events.DataReceived):
                self.buffer += event.data
                self.state.acknowledge_received_data(event.flow_controlled_length, 1)
            elif isinstance(event, h2.events.StreamEnded):
                self.over = "end"
            elif isinstance(event, h2.events.StreamReset):
                self.over = "reset"
        if output := self.state.data_to_send():
            self.socket.sendall(output)
        return True

    def drain(self):
        while self.read():
            pass
        return bytes(self.buffer)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def response(self):
        return dict(self.seen(h2.events.ResponseReceived)[0].headers)

    def close(self):
        self.socket.close()


def request(fake, method, path, body=None, request_headers=None):
    """One HTTP/1.1 request, by the standard library's client: its status and body."""
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", fake.port, timeout=PATIENCE)
    ) as peer:
        peer.request(method, path, body, request_headers or {})
        response = peer.getresponse()
        return response.status, response.read()


class Http1Turn(Turn):
    def __init__(self, fake):
        super().__init__()
        self.fake = fake
        self.id = str(uuid.uuid4())
        self.statuses = []
        self.dropped = False
        self.connection = http.client.HTTPConnection("127.0.0.1", fake.port, timeout=PATIENCE)
        body = enveloped(BidiRequestId(request_id=self.id).SerializeToString())
        self.connection.request("POST", f"{RUN}SSE", body, headers(x_request_id=self.id))
        self.response = self.connection.getresponse()

    def append(self, data, number):
        body = BidiAppendRequest(data=data, request_id={"request_id": self.id}, append_seqno=number)
        sent = headers("application/proto", x_request_id=self.id)
        self.statuses.append(request(self.fake, "POST", APPEND, body.SerializeToString(), sent)[0])

    def write(self, payload):
        self.append(payload.hex(), len(self.statuses))

    def read(self):
        try:
            data = self.response.read1(1 << 16)
        except (http.client.IncompleteRead, ConnectionResetError):
            self.dropped, data = True, b""
        self.buffer += data
        return bool(data)

    def close(self):
        self.response.close()
        self.connection.close()
