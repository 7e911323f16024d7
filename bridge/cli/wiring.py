"""Builds the Bridge that a command asks for, and ends the command on a signal."""

import os
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from bridge.cli.arguments import UsageError
from bridge.cli.signals import stop_signals
from bridge.core.bridge import Bridge, Runtimes, bridge_with
from bridge.core.runtime import Runtime
from bridge.core.services import Services
from bridge.model.endpoint import Endpoint
from bridge.model.failure import Code, FailureError, failed
from bridge.model.limits import MAX_OPEN_RUNS
from bridge.model.log import Log
from bridge.model.settings import Settings
from bridge.net.dial import Connect
from bridge.net.trust import TrustError, add_authorities, extra_authorities
from bridge.system.log_sink import open_log
from bridge.system.threads import share_one_heap

if TYPE_CHECKING:
    from bridge.testing.scenario import Scenario

Opening = AbstractAsyncContextManager[Bridge]

# A run has a socket, the embedded fake has its other end, and tools and files need some too.
_WANTED_DESCRIPTORS = 16 * MAX_OPEN_RUNS


def _local_runtime(services: Services, environ: Mapping[str, str]) -> Runtime:
    from bridge.runtimes.local.runtime import LocalRuntime

    return LocalRuntime.of(services, environ=environ)


def _cloud_runtime(services: Services) -> Runtime:
    from bridge.runtimes.cloud.runtime import CloudRuntime

    return CloudRuntime(services)


def _sdk_runtime(
    services: Services, environ: Mapping[str, str], fake_program: Callable[[], Path] | None
) -> Runtime:
    from bridge.runtimes.sdk.runtime import SdkRuntime

    if fake_program:
        services = evolve(services, settings=evolve(services.settings, sdk_bridge=fake_program()))
    return SdkRuntime(services, environ)


def open_bridge(
    settings: Settings,
    environ: Mapping[str, str],
    log: Log | None = None,
    connect: Connect = trio.open_tcp_stream,
    fake_program: Callable[[], Path] | None = None,
) -> Opening:
    """Return a Bridge with every runtime. No other module names them."""
    if settings.runtime == "local":
        # Now, or the first run would wait for it.
        import_module("bridge.runtimes.local.runtime")
    runtimes: Runtimes = {
        "local": partial(_local_runtime, environ=environ),
        "sdk": partial(_sdk_runtime, environ=environ, fake_program=fake_program),
        "cloud": _cloud_runtime,
    }
    return bridge_with(runtimes, settings, environ, log, connect)


def _raise_descriptor_limit() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _WANTED_DESCRIPTORS if hard < 0 else min(_WANTED_DESCRIPTORS, hard)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _check_ca_file(settings: Settings) -> None:
    # SSL_CERT_FILE is not ours alone, so a bad one fails only the calls that need TLS.
    try:
        if files := extra_authorities(settings, {}):
            add_authorities(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), files)
    except TrustError as error:
        raise UsageError(str(error)) from None


def announce_recording(path: Path) -> None:
    """Warn that content will be recorded. Raises UsageError if the file cannot be used."""
    from bridge.runtimes.local.recorder import check_recordable

    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"--record: cannot write a file at {path}")
    try:
        check_recordable(path)
    except OSError as error:
        raise UsageError(f"--record: {error}") from None
    warning = f"recording to {path}, which will hold prompts and answers. Share it with care."
    print(f"caret-bridge: {warning}", file=sys.stderr)


def _fake_scenario(settings: Settings) -> "Scenario | None":
    if not settings.fake:
        if settings.scenario:
            raise UsageError("--scenario needs --fake, or the run would go to the real service")
        return None
    from bridge.testing.scenario import ScenarioError, load_scenario

    try:
        return load_scenario(settings.scenario or "default")
    except ScenarioError as error:
        raise UsageError(str(error)) from None


def _write_fake_program(settings: Settings, stack: ExitStack) -> Path:
    """Write a fake of Cursor's SDK Bridge, which lasts as long as `stack`. Raises FailureError."""
    import tempfile

    from bridge.testing.scenario import ScenarioError
    from bridge.testing.sdk.launcher import write_launcher

    try:
        with ExitStack() as attempt:
            folder = attempt.enter_context(tempfile.TemporaryDirectory(prefix="caret-bridge-"))
            program = write_launcher(settings.scenario or "default", Path(folder), report=False)
            stack.push(attempt.pop_all())
            return program
    except (ScenarioError, OSError) as error:
        raise failed(Code.INVALID_REQUEST, str(error)) from None


@asynccontextmanager
async def _open_on_fake(
    scenario: "Scenario", settings: Settings, log: Log, program: Callable[[], Path]
) -> AsyncIterator[Bridge]:
    from bridge.testing.backend import FakeBackend

    auth = scenario.auth
    async with FakeBackend(scenario).listen() as url:
        here = Endpoint.parse(url)
        settings = evolve(settings, endpoint=here, agent_endpoint=None, cloud_endpoint=here)
        # Nothing of the real environment, so that no real credential or proxy is used.
        environ = {"CURSOR_API_KEY": (auth.api_keys or ["fake-key"])[0]}
        if not auth.check_tokens:
            environ["CURSOR_ACCESS_TOKEN"] = "fake-token"
        async with open_bridge(settings, environ, log, fake_program=program) as bridge:
            yield bridge


def run_command(
    settings: Settings, command: Callable[[Opening], Awaitable[int]], stop: Callable[[], None]
) -> int:
    """Run `command` on Trio. A signal calls `stop`, and makes the status 128 plus its number."""
    _raise_descriptor_limit()
    share_one_heap()
    _check_ca_file(settings)
    fake = _fake_scenario(settings)
    caught: list[int] = []

    async def stop_on(signals: AsyncIterator[int]) -> None:
        async for number in signals:
            caught.append(number)
            stop()

    async def main(log: Log) -> int:
        if fake:
            opening: Opening = _open_on_fake(fake, settings, log, fake_program)
        else:
            opening = open_bridge(settings, os.environ, log)
        with stop_signals() as signals:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(stop_on, signals)
                status = await command(opening)
                tasks.cancel_scope.cancel()
        return 128 + caught[0] if caught else status

    with ExitStack() as stack:
        fake_program = cache(partial(_write_fake_program, settings, stack))
        try:
            if fake and settings.runtime == "sdk":
                fake_program()
            log = stack.enter_context(open_log(settings))
        except FailureError as error:
            raise UsageError(str(error)) from None
        except OSError as error:
            raise UsageError(f"--log-file: {error.strerror}: {settings.log_file}") from None
        return trio.run(main, log)
