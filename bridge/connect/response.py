"""Turns the parts of an HTTP response into Connect messages, or into the error that it is."""

from collections.abc import Iterator, Mapping, Sequence

from attrs import frozen

from bridge.connect import errors
from bridge.connect.envelope import EnvelopeDecoder, inflate, protocol_error, too_large
from bridge.model.limits import KIB, MAX_MESSAGE_BYTES

STREAM_CONTENT_TYPE = "application/connect+proto"
UNARY_CONTENT_TYPE = "application/proto"
MAX_ERROR_BODY_BYTES = 64 * KIB
_NO_STATUS = -1


@frozen
class Head:
    status: int
    headers: Mapping[str, str]


@frozen
class Trailers:
    headers: Mapping[str, str]


@frozen
class EndOfBody:
    pass


ResponsePart = Head | bytearray | Trailers | EndOfBody


def _check_grpc_status(headers: Mapping[str, str]) -> None:
    if error := errors.from_grpc_status(headers):
        raise error


def _is_gzip(head: Head, content_type: str, encoding_header: str) -> bool:
    """Check the head of a 200 response, and say whether its messages may be compressed."""
    _check_grpc_status(head.headers)
    found = head.headers.get("content-type", "").partition(";")[0].strip().lower()
    if found != content_type:
        raise protocol_error(f"answered with the content type {found[:60]!r}, not {content_type}")
    encoding = head.headers.get(encoding_header, "").strip().lower()
    if encoding not in ("", "identity", "gzip"):
        raise protocol_error(f"used the compression {encoding[:60]!r}, which we did not offer")
    return encoding == "gzip"


class StreamDecoder:
    """Decodes one streaming response. Its Attempt owns it.

    `feed` raises ServiceError or FailureError only after yielding every good message before it.
    """

    def __init__(self, content_type: str = STREAM_CONTENT_TYPE) -> None:
        self._content_type = content_type
        self._envelopes = EnvelopeDecoder(gzip=False)
        self._headers: Mapping[str, str] = {}
        self._refusal: Head | None = None
        self._refusal_body = bytearray()
        self.ended_cleanly = False
        self.body_ended = False

    @property
    def decided(self) -> bool:
        """Whether no message can follow. An error's body or the trailers still can."""
        return self.ended_cleanly or self._refusal is not None

    @property
    def expects_message(self) -> bool:
        """Whether the next bytes would be the start of a message."""
        return self._envelopes.is_between_frames and not self.decided

    def feed(self, part: ResponsePart) -> Iterator[bytes]:
        match part:
            case bytearray() if self._refusal:
                self._refusal_body += part
                if len(self._refusal_body) > MAX_ERROR_BODY_BYTES:
                    self.close()
            case bytearray():
                yield from self._messages(part)
            case Head(status=200):
                gzip = _is_gzip(part, self._content_type, "connect-content-encoding")
                self._envelopes = EnvelopeDecoder(gzip=gzip)
                self._headers = part.headers
            case Head():
                self._refusal = part
            case Trailers() if not self._refusal:
                _check_grpc_status({**self._headers, **part.headers})
            case EndOfBody():
                self.body_ended = True

    def _messages(self, data: bytearray) -> Iterator[bytes]:
        if self.ended_cleanly:
            if data:
                raise protocol_error("sent more data after its end-stream message")
            return
        for is_end, payload in self._envelopes.feed(data):
            if not is_end:
                yield payload
                continue
            if error := errors.from_end_stream(payload):
                # Connect specification: an error's metadata is the headers and the trailers.
                error.metadata = {**self._headers, **error.metadata}
                raise error
            self.ended_cleanly = True
            if self._envelopes.leftover:
                raise protocol_error("sent more data after its end-stream message")

    def close(self) -> None:
        """Raise the ServiceError of a refused call, with as much of its body as has come."""
        if self._refusal:
            head = self._refusal
            raise errors.from_status(head.status, head.headers, self._refusal_body)

    def check_whole(self) -> None:
        if self._envelopes.leftover:
            raise protocol_error("ended its stream in the middle of a frame")


class UnaryDecoder:
    """Collects the response of one unary call."""

    def __init__(self, content_type: str = UNARY_CONTENT_TYPE) -> None:
        self._content_type = content_type
        self._head = Head(_NO_STATUS, {})
        self._body = bytearray()

    def feed(self, parts: Sequence[ResponsePart]) -> bytes | None:
        """Return the message once it is whole. Raises ServiceError or FailureError."""
        for part in parts:
            match part:
                case Head():
                    self._head = part
                case bytearray():
                    self._body += part
                    if len(self._body) > MAX_MESSAGE_BYTES:
                        raise too_large()
                case Trailers():
                    _check_grpc_status(part.headers)
                case EndOfBody():
                    return self._message()
        return None

    def check_status(self) -> None:
        if (head := self._head).status not in (_NO_STATUS, 200):
            raise errors.from_status(head.status, head.headers, self._body)

    def _message(self) -> bytes:
        self.check_status()
        head, body = self._head, bytes(self._body)
        gzip = _is_gzip(head, self._content_type, "content-encoding")
        return inflate(body) if gzip and body else body
