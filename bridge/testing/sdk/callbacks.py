"""The fake's HTTP client, which calls the custom tools of its own client."""

import urllib.parse
from typing import Any

import attrs
import h11
import trio

from bridge.testing import wire

_PATH = "/sdk.v1.SdkCustomToolCallbackService/CallCustomTool"


@attrs.frozen
class Callback:
    """The endpoint for custom tools. There is one for the whole program."""

    url: str
    token: str

    @property
    def is_on_loopback(self) -> bool:
        try:
            parts = urllib.parse.urlsplit(self.url)
            return (parts.scheme, parts.hostname) == ("http", "127.0.0.1") and bool(parts.port)
        except ValueError:
            return False

    async def post(self, request: dict[str, Any]) -> tuple[int, bytes]:
        """Call a tool, in chunks as the real program does. The status is 0 if no answer came."""
        parts, body = urllib.parse.urlsplit(self.url), wire.json_bytes(request)
        headers = {
            "host": parts.netloc,
            "authorization": f"Bearer {self.token}",
            "content-type": "application/json",
            "connect-protocol-version": "1",
            "transfer-encoding": "chunked",
        }
        target = parts.path.rstrip("/") + _PATH
        head = h11.Request(method="POST", target=target, headers=list(headers.items()))
        events = (head, h11.Data(body[:9]), h11.Data(body[9:]), h11.EndOfMessage())
        state, status, answer = h11.Connection(h11.CLIENT), 0, bytearray()
        try:
            async with await trio.open_tcp_stream("127.0.0.1", parts.port or 0) as stream:
                await stream.send_all(b"".join(state.send(event) or b"" for event in events))
                while not isinstance(event := state.next_event(), h11.EndOfMessage):
                    if event is h11.NEED_DATA:
                        state.receive_data(await stream.receive_some())
                    elif isinstance(event, h11.Response):
                        status = event.status_code
                    elif isinstance(event, h11.Data):
                        answer += event.data
        except (OSError, trio.BrokenResourceError, h11.RemoteProtocolError):
            return 0, b""
        return status, bytes(answer)
