"""The life of the HTTP front: its connections, and its end."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import LifespanState

from bridge.fronts.http.app import App
from bridge.fronts.http.guard import Guard
from bridge.fronts.http.switchboard import Switchboard
from bridge.model.failure import failure_from
from bridge.model.log import Log
from bridge.runtime.runtime import Runtime

# For the error events of open streams. With the runs' cleanup, it stays under a second.
_FLUSH_SECONDS = 0.4


def _config() -> Config:
    config = Config()
    # Its log would quote requests.
    config.errorlog = None
    config.include_server_header = False
    # Longer than clients keep an idle connection, so that none writes to one that we have closed.
    config.keep_alive_timeout = 120
    return config


class _Connection(TCPServer):
    async def _read_data(self) -> None:
        await super()._read_data()
        # The client has gone. hypercorn would keep the socket until the keep-alive time is up.
        await self.context.terminated.set()


async def _serve_connection(app: App, config: Config, log: Log, stream: trio.SocketStream) -> None:
    """hypercorn's own accept loop lets one connection's error end all, and cannot close one."""

    async def close_when_cancelled() -> None:
        # hypercorn shields its writes, so a client that has stopped reading would hold us up.
        try:
            await trio.sleep_forever()
        finally:
            stream.socket.close()

    wrapped, state = ASGIWrapper(cast(Any, app)), cast(LifespanState, {})
    try:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(close_when_cancelled)
            await _Connection(wrapped, config, WorkerContext(None), state, cast(Any, stream)).run()
            tasks.cancel_scope.cancel()
    except* Exception as errors:
        log.write("warning", "http_connection", code=failure_from(errors).code)


class HttpFront:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._stopped = trio.Event()

    def stop(self) -> None:
        self._stopped.set()

    async def serve(
        self,
        opening: AbstractAsyncContextManager[Runtime],
        listeners: list[trio.SocketListener],
        on_ready: Callable[[], None],
    ) -> None:
        async with opening as runtime, trio.open_nursery() as tasks:
            switchboard = Switchboard(runtime)
            app = App(runtime, switchboard, self._guard)
            handler = partial(_serve_connection, app, _config(), runtime.services.log)
            tasks.start_soon(switchboard.sweep)
            await tasks.start(trio.serve_listeners, handler, listeners)
            on_ready()
            await self._stopped.wait()
            runtime.shut_down()
            with trio.move_on_after(_FLUSH_SECONDS):
                while app.open_requests:  # noqa: ASYNC110 - it lasts a moment, once
                    await trio.sleep(0.01)
            tasks.cancel_scope.cancel()
