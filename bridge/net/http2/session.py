"""The state of one HTTP/2 connection that carries one stream at a time. It does no I/O.

Bytes go into `receive` and come out of `take_output`, with h2 in between. We cut the frames
ourselves, to keep from h2 those that it mishandles. The stream's window is reopened only as the
caller takes data, which is how a slow host holds the service back.
"""

import math
import struct
import weakref
from collections import deque
from collections.abc import Sequence

import h2.events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes, Settings

from bridge.connect.envelope import protocol_error
from bridge.connect.response import EndOfBody, Head, Trailers
from bridge.model.failure import Code, Failure, FailureError
from bridge.model.limits import KIB, MIB
from bridge.net.http2.headers import LiteralEncoder
from bridge.net.link import MAX_HEADER_BYTES, STREAM_WINDOW, Inbox, header_map

# Our headers are checked where they come in: as settings, and as a credential.
_CONFIGURATION = H2Configuration(validate_outbound_headers=False, normalize_outbound_headers=False)
_CONNECTION_WINDOW = 16 * MIB
# Data per socket write, so that a PING or a reset never waits behind a whole upload.
_WRITE_BYTES = 256 * KIB
# Bounds our answers to a peer that sends PINGs or SETTINGS and does not read.
_MAX_UNSENT_CONTROL_BYTES = 4 * MIB

_FRAME_HEADER_BYTES = 9
# What follows the length in a frame's header: its kind, its flags and its stream.
_FRAME_LABEL = struct.Struct(">BBI")
_DATA, _SETTINGS, _GOAWAY, _WINDOW_UPDATE, _CONTINUATION = 0x0, 0x4, 0x7, 0x8, 0x9
_STREAM_ID_BITS = 0x7FFFFFFF
_CONNECTION_CREDIT = struct.pack(">3sBBI", (4).to_bytes(3), _WINDOW_UPDATE, 0, 0)
_GOAWAY_BODY = struct.Struct(">II")

# As connect-go maps them; the Connect specification has no such table. The rest are internal.
_CONNECT_CODE_OF_RESET: dict[int, str] = {
    ErrorCodes.REFUSED_STREAM: "unavailable",
    ErrorCodes.CANCEL: "canceled",
    ErrorCodes.ENHANCE_YOUR_CALM: "resource_exhausted",
    ErrorCodes.INADEQUATE_SECURITY: "permission_denied",
}


class Http1Required(Failure):
    """The peer reset the stream, or went away, to ask for HTTP/1.1 (RFC 9113, section 7)."""


def lost(what: str, error_code: int | None = None) -> Failure:
    upstream_code = None
    if error_code is not None:
        names = {code.value: code.name for code in ErrorCodes}
        what += f" ({names.get(error_code, error_code)})"
        upstream_code = _CONNECT_CODE_OF_RESET.get(error_code, "internal")
    if error_code == ErrorCodes.HTTP_1_1_REQUIRED:
        advice = "Use --transport auto or http1."
        return Http1Required(Code.CONNECTION_LOST, f"{what}. {advice}", upstream_code=upstream_code)
    return Failure(Code.CONNECTION_LOST, f"{what}. Try again.", upstream_code=upstream_code)


class NotHttp2Error(Exception):
    """The peer's first bytes were not those of an HTTP/2 server."""


class Stream:
    """The buffers of one call: what has come, and what flow control has not let out yet."""

    def __init__(self, stream_id: int) -> None:
        self.id = stream_id
        self.inbox = Inbox()
        self.outbox: deque[memoryview] = deque()
        self.unsent = 0
        self.end_when_sent = False
        # h2 drops the whole response if we send on a stream that we have ended.
        self.writable = True
        self.was_reset = False
        self.uncredited = 0
        # Of a DATA frame of this stream that has no padding, and does not end it.
        self.plain_label = _FRAME_LABEL.pack(_DATA, 0, stream_id)


class Http2Session:
    """The protocol state of one Connection, which owns it."""

    def __init__(self) -> None:
        self._h2 = H2Connection(_CONFIGURATION)
        self._h2.encoder = LiteralEncoder()
        self._h2.local_settings = Settings(
            client=True,
            initial_values={
                SettingCodes.ENABLE_PUSH: 0,
                SettingCodes.INITIAL_WINDOW_SIZE: STREAM_WINDOW,
                SettingCodes.MAX_HEADER_LIST_SIZE: MAX_HEADER_BYTES,
            },
        )
        self._h2.initiate_connection()
        # h2 keeps a table of its own bound methods. That cycle would outlive the connection.
        weakref.finalize(self, vars(self._h2).clear)
        self._received = bytearray()
        self._unsent = bytearray()
        self.stream: Stream | None = None
        self._last_closed = 0
        self.greeted = False
        # No new stream may be opened.
        self.retiring = False
        self._top_up_connection_window()

    def plain_data(self, read: bytes | bytearray) -> bytes | None:
        """Return the stream's data in a read, if that is whole frames which say nothing else."""
        stream, data, at = self.stream, b"", 0
        while stream and not self._received and at < len(read):
            start = at + _FRAME_HEADER_BYTES
            if read[at + 3 : start] != stream.plain_label:
                return None
            at = start + int.from_bytes(read[at : at + 3])
            data += read[start:at]
        return data if at == len(read) else None

    def receive_plain(self, data: bytes) -> None:
        """Take in what `plain_data` gave, as one frame. Raises as `receive` does."""
        assert self.stream
        self.receive(len(data).to_bytes(3) + self.stream.plain_label + data)

    def receive(self, data: bytes | bytearray, most_frames: float = math.inf) -> bool:
        """Take in bytes. Return True if it stopped at `most_frames`, and must be called again.

        Raises FailureError if the connection cannot go on.
        """
        # h2 gets one frame at a time, or a bad frame would take the good ones of its read with it.
        buffer = self._received
        buffer += data
        dropped = 0
        while len(buffer) >= _FRAME_HEADER_BYTES and most_frames:
            length, kind = int.from_bytes(buffer[:3]), buffer[3]
            if not self.greeted and kind != _SETTINGS:
                raise NotHttp2Error
            if length > self._h2.max_inbound_frame_size:
                raise protocol_error("sent an HTTP/2 frame that is too large")
            end = _FRAME_HEADER_BYTES + length
            if len(buffer) < end:
                break
            frame = buffer[:end]
            del buffer[:end]
            most_frames -= 1
            if kind == _GOAWAY:
                self._go_away(frame[_FRAME_HEADER_BYTES:])
            elif kind == _DATA and 0 < int.from_bytes(frame[5:9]) <= self._last_closed:
                # It crossed our reset. h2 would answer each such frame with one more.
                dropped += length
            elif kind <= _CONTINUATION:
                # Later kinds are extensions, to be ignored. h2 raises KeyError on ORIGIN.
                self._receive_frame(frame)
        self._top_up_connection_window()
        self._unsent += self._h2.data_to_send()
        if dropped:
            self._unsent += _CONNECTION_CREDIT + dropped.to_bytes(4)
        if len(self._unsent) > _MAX_UNSENT_CONTROL_BYTES:
            raise protocol_error("keeps sending HTTP/2 requests without reading the answers")
        return not most_frames

    def _receive_frame(self, frame: bytearray) -> None:
        try:
            events = self._h2.receive_data(frame)
        except H2Error as error:
            raise protocol_error(f"broke the rules of HTTP/2 ({type(error).__name__})") from None
        self.greeted = True
        stream = self.stream
        for event in events:
            if isinstance(event, h2.events.RequestReceived):
                raise protocol_error("opened a stream, which only a client may")
            if stream is None or getattr(event, "stream_id", None) != stream.id:
                continue
            match event:
                case h2.events.DataReceived():
                    stream.uncredited += event.flow_controlled_length
                    stream.inbox.put_data(event.data)
                case h2.events.ResponseReceived():
                    headers = header_map(event.headers)
                    status = headers.pop(":status", "")
                    if not (len(status) == 3 and status.isascii() and status.isdigit()):
                        raise protocol_error("answered without a valid HTTP status")
                    stream.inbox.put(Head(int(status), headers))
                case h2.events.TrailersReceived():
                    stream.inbox.put(Trailers(header_map(event.headers)))
                case h2.events.StreamEnded():
                    stream.inbox.put(EndOfBody())
                case h2.events.StreamReset():
                    stream.writable, stream.was_reset = False, True
                    stream.inbox.fail(
                        lost("The service reset the stream", event.error_code)
                        if event.remote_reset
                        else protocol_error("sent an HTTP/2 frame out of place").failure
                    )

    def _go_away(self, body: bytearray) -> None:
        # h2 never sees a GOAWAY, since it takes even a graceful one for the end of every stream.
        if len(body) < _GOAWAY_BODY.size:
            raise protocol_error("sent a malformed HTTP/2 GOAWAY")
        last_stream_id, error_code = _GOAWAY_BODY.unpack_from(body)
        self.retiring = True
        if error_code:
            raise FailureError(lost("The service closed the connection", error_code))
        if self.stream is None or self.stream.id > last_stream_id & _STREAM_ID_BITS:
            raise FailureError(lost("The service closed the connection before it took the call"))

    def _top_up_connection_window(self) -> None:
        # Only the stream's window holds the service back.
        window = self._h2.inbound_flow_control_window
        if window < _CONNECTION_WINDOW // 2:
            self._h2.increment_flow_control_window(_CONNECTION_WINDOW - window)

    def open_stream(self, headers: Sequence[tuple[str, str]]) -> Stream:
        try:
            stream = Stream(self._h2.get_next_available_stream_id())
            self._h2.send_headers(stream.id, headers)
        except H2Error:
            raise FailureError(lost("The connection takes no more streams")) from None
        self.stream = stream
        return stream

    def credit(self, stream: Stream) -> bool:
        """Reopen the window for the bytes that were taken. Return whether a frame is to be sent."""
        if stream.uncredited < STREAM_WINDOW // 4 or stream.inbox.ended:
            return False
        self._h2.increment_flow_control_window(stream.uncredited, stream.id)
        stream.uncredited = 0
        return True

    def close_stream(self, stream: Stream) -> None:
        """End or reset the stream. Queued data goes first if it can, so that a cancel is heard."""
        self._frame_data(stream)
        if not stream.was_reset:
            if stream.inbox.ended and stream.writable and not stream.unsent:
                self._h2.end_stream(stream.id)
            elif stream.writable or not stream.inbox.ended:
                self._h2.reset_stream(stream.id, ErrorCodes.CANCEL)
        self.stream, self._last_closed = None, stream.id

    def ping(self) -> None:
        self._h2.ping(bytes(8))

    @property
    def has_output(self) -> bool:
        """Whether what was received calls for an answer, or lets waiting data go."""
        return bool(self._unsent) or bool(self.stream and self.stream.unsent)

    def take_output(self) -> bytes:
        if self.stream:
            self._frame_data(self.stream)
        output = bytes(self._unsent) + self._h2.data_to_send()
        self._unsent.clear()
        return output

    def _frame_data(self, stream: Stream) -> None:
        budget = _WRITE_BYTES
        while stream.writable and stream.outbox:
            # SETTINGS can make the window negative.
            window = self._h2.local_flow_control_window(stream.id)
            size = min(window, budget, self._h2.max_outbound_frame_size)
            if size <= 0:
                return
            # Small messages share a frame, since h2 takes as long for any size.
            data = bytearray()
            while stream.outbox and (room := size - len(data)):
                chunk = stream.outbox.popleft()
                if len(chunk) > room:
                    stream.outbox.appendleft(chunk[room:])
                data += chunk[:room]
            self._h2.send_data(stream.id, bytes(data))
            stream.unsent -= len(data)
            budget -= len(data)
        if stream.writable and stream.end_when_sent:
            self._h2.end_stream(stream.id)
            stream.writable = False
