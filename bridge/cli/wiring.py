"""Builds the runtime that a command asks for, and ends the command on a signal."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from bridge.cli.errors import UsageError
from bridge.model.endpoint import Endpoint
from bridge.model.limits import MAX_OPEN_RUNS
from bridge.model.log import Log
from bridge.model.settings import Settings
from bridge.runtime.runtime import Runtime, open_runtime
from bridge.transport.log_sink import open_log

if TYPE_CHECKING:
    from bridge.testing.backend import FakeBackend

Opening = AbstractAsyncContextManager[Runtime]

# A run has a socket, the embedded fake has its other end, and tools and files need some too.
_WANTED_DESCRIPTORS = 16 * MAX_OPEN_RUNS
_STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGHUP") if hasattr(signal, name)
]


def _raise_descriptor_limit() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _WANTED_DESCRIPTORS if hard < 0 else min(_WANTED_DESCRIPTORS, hard)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _embedded_fake(settings: Settings) -> "FakeBackend | None":
    if not settings.fake:
        if settings.scenario:
            raise UsageError("--scenario needs --fake, or the run would go to the real service")
        return None
    from bridge.testing.backend import FakeBackend
    from bridge.testing.scenario import ScenarioError, load_scenario

    try:
        return FakeBackend(load_scenario(settings.scenario or "default"))
    except ScenarioError as error:
        raise UsageError(str(error)) from None


@asynccontextmanager
async def _open_on_fake(
    fake: "FakeBackend", settings: Settings, log: Log
) -> AsyncIterator[Runtime]:
    async with fake.listen() as url:
        settings = evolve(settings, endpoint=Endpoint.parse(url), agent_endpoint=None)
        # Nothing of the real environment, so that no real credential or proxy is used.
        async with open_runtime(settings, {"CURSOR_ACCESS_TOKEN": "fake-token"}, log) as runtime:
            yield runtime


def run_command(
    settings: Settings, command: Callable[[Opening], Awaitable[int]], stop: Callable[[], None]
) -> int:
    """Run `command` on Trio. A signal calls `stop`, and makes the status 128 plus its number."""
    _raise_descriptor_limit()
    fake = _embedded_fake(settings)
    caught: list[int] = []

    async def stop_on(signals: AsyncIterator[int]) -> None:
        async for number in signals:
            caught.append(number)
            stop()

    async def main(log: Log) -> int:
        opening = (
            _open_on_fake(fake, settings, log) if fake else open_runtime(settings, os.environ, log)
        )
        with trio.open_signal_receiver(*_STOP_SIGNALS) as signals:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(stop_on, signals)
                status = await command(opening)
                tasks.cancel_scope.cancel()
        return 128 + caught[0] if caught else status

    with ExitStack() as stack:
        try:
            log = stack.enter_context(open_log(settings))
        except OSError as error:
            raise UsageError(f"--log-file: {error.strerror}: {settings.log_file}") from None
        return trio.run(main, log)
