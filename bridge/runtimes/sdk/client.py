"""Connect calls with JSON bodies to one child, on loopback and never through a proxy."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from bridge.connect.envelope import enveloped
from bridge.connect.errors import ServiceError
from bridge.connect.response import StreamDecoder
from bridge.model.content import JsonObject
from bridge.model.endpoint import Endpoint
from bridge.model.failure import Code, Failure, FailureError
from bridge.model.json_text import encode_json, object_in
from bridge.net.call import unary_answer
from bridge.net.http1 import Http1Link, Http1Pool
from bridge.runtimes.sdk.errors import DOCTOR, sdk_error

_UNARY, _STREAM = "application/json", "application/connect+json"
_SERVICES = {
    **dict.fromkeys(["Ping", "GetVersion", "SetToolCallback"], "SdkBridgeControlService"),
    **dict.fromkeys(["Me", "ListModels"], "SdkCursorService"),
}
_MALFORMED = Failure(
    Code.PROTOCOL_ERROR, f"Cursor's SDK Bridge sent a message that is no JSON object. Run {DOCTOR}."
)
_CUT = Failure(
    Code.PROTOCOL_ERROR, f"Cursor's SDK Bridge ended a stream without its last frame. Run {DOCTOR}."
)

# Returns the failure to report for a connection that broke, or could not be made.
Lost = Callable[[], Awaitable[Failure]]


def _object(payload: bytes) -> JsonObject:
    if (message := object_in(payload)) is None:
        raise FailureError(_MALFORMED)
    return message


async def _translated(
    error: ServiceError | FailureError, secrets: Sequence[str], lost: Lost
) -> FailureError:
    if isinstance(error, ServiceError):
        return sdk_error(error, secrets)
    if error.failure.code in (Code.CONNECT_FAILED, Code.CONNECTION_LOST):
        return FailureError(await lost())
    return FailureError(error.failure)


class Stream:
    """The messages of one streaming call. It lives as long as its `Client.stream` block."""

    def __init__(self, link: Http1Link, secrets: Sequence[str], lost: Lost) -> None:
        self._link = link
        self._secrets = secrets
        self._lost = lost
        self._decoder = StreamDecoder(_STREAM)
        self._error: ServiceError | FailureError | None = None

    async def payloads(self) -> list[bytes]:
        """Wait for messages, unparsed, and return none at the clean end. Cancelling loses nothing.

        FailureError is raised only after every good message has been returned.
        """
        messages: list[bytes] = []
        decoder = self._decoder
        while not (messages or self._error or decoder.ended_cleanly):
            try:
                for part in await self._link.receive():
                    for payload in decoder.feed(part):
                        messages.append(payload)
                if decoder.body_ended and not decoder.ended_cleanly:
                    decoder.close()
                    self._error = FailureError(_CUT)
            except (ServiceError, FailureError) as error:
                # Its traceback would put this object in a reference cycle.
                self._error = error.with_traceback(None)
        if self._error and not messages:
            raise await _translated(self._error, self._secrets, self._lost)
        return messages


class Client:
    """The calls to one child. Each has a new connection, as the child soon closes idle ones."""

    def __init__(self, links: Http1Pool, endpoint: Endpoint, token: str, lost: Lost) -> None:
        self._links = links
        self._endpoint = endpoint
        self._token = token
        self._lost = lost
        self._open: set[Http1Link] = set()
        self.stream_count = 0

    def close(self) -> None:
        """End every open call. What has already arrived can still be read."""
        for link in self._open:
            link.close()

    async def wait_for_links(self) -> None:
        """Return once the link of each open call has ended. The caller sets the deadline."""
        for link in list(self._open):
            await link.wait_closed()

    async def call(self, method: str, body: JsonObject, secrets: Sequence[str]) -> JsonObject:
        """Make a unary call. The caller sets the deadline."""
        async with self._posted(method, _UNARY, encode_json(body).encode()) as link:
            try:
                return _object(await unary_answer(link.receive, _UNARY))
            except (ServiceError, FailureError) as error:
                raise await _translated(error, self._hidden(body, secrets), self._lost) from None

    @asynccontextmanager
    async def stream(
        self, method: str, body: JsonObject, secrets: Sequence[str]
    ) -> AsyncIterator[Stream]:
        async with self._posted(method, _STREAM, enveloped(encode_json(body).encode())) as link:
            self.stream_count += 1
            try:
                yield Stream(link, self._hidden(body, secrets), self._lost)
            finally:
                self.stream_count -= 1

    def _hidden(self, body: JsonObject, secrets: Sequence[str]) -> list[str]:
        return [self._token, body.get("options", {}).get("apiKey", ""), *secrets]

    @asynccontextmanager
    async def _posted(self, method: str, kind: str, body: bytes) -> AsyncIterator[Http1Link]:
        try:
            link = await self._links.dial(self._endpoint)
        except FailureError as error:
            raise await _translated(error, (), self._lost) from None
        headers = {
            "authorization": f"Bearer {self._token}",
            "connect-protocol-version": "1",
            "content-type": kind,
        }
        service = _SERVICES.get(method, "SdkAgentService")
        self._open.add(link)
        try:
            await link.post(f"/sdk.v1.{service}/{method}", headers, body)
            yield link
        finally:
            self._open.discard(link)
            link.close()
            await link.wait_if_closing()
