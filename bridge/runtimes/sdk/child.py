"""Cursor's SDK Bridge as a child process: its start, its checks, its death and its successor.

Observed: what we spawn is only a launcher, the server outlives it and us, and a request to stop
waits for open runs. So the child is only ever stopped by killing its whole group.
"""

import errno
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import trio

from bridge.auth.stored import read_small_file
from bridge.auth.tokens import is_token
from bridge.core.services import Services
from bridge.model.content import JsonObject
from bridge.model.endpoint import Endpoint, is_loopback
from bridge.model.failure import Code, Failure, FailureError, failed, failure_from
from bridge.model.json_text import object_in
from bridge.model.limits import KIB
from bridge.model.redaction import MAX_SHOWN, redact
from bridge.net.dial import Dialler
from bridge.net.http1 import Http1Pool
from bridge.runtimes.sdk.client import Client, Stream
from bridge.runtimes.sdk.errors import DOCTOR, SdkError
from bridge.runtimes.sdk.program import (
    Folders,
    check_route,
    find_program,
    install_command,
    unusable,
)
from bridge.system import process
from bridge.system.awake import move_on_after_awake
from bridge.system.files import cause, on_disk, state_folder

_READY = b"cursor-sdk-bridge ready "
_SPOKEN = {"schemaVersion": 1, "transport": "tcp", "protocol": "connect"}
_MAX_LINE_BYTES = 64 * KIB
_CALL_SECONDS = 60
# A connection breaks a moment before its process is seen to have ended.
_DEATH_SECONDS = 0.25
_LAST_WORDS_SECONDS = 0.5
_REMOVE_SECONDS = 0.3
_SHORTAGES = (errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ETXTBSY)
_NO_SUCH_TOOL = "caret-bridge-no-such-tool"
_DROPPED = Failure(Code.CONNECTION_LOST, "Cursor's SDK Bridge dropped the connection. Try again.")
_STOPPED = Failure(Code.CONNECTION_LOST, "Cursor's SDK Bridge was stopped.")
_RUNAWAY = Failure(
    Code.CONNECTION_LOST,
    "Cursor's SDK Bridge was ended, to stop a run that it would not cancel. Try again.",
)


def _not_started(
    problem: str, said: bytes | bytearray = b"", *, may_pass: bool = False
) -> FailureError:
    """Return why no child runs. It is retryable only if the trouble may pass by itself."""
    quote = redact(said.decode(errors="replace"), ())
    message = (
        f"Cursor's SDK Bridge {problem}{f': {quote}' if quote else ''}. "
        f"To install it again, run: {install_command()}"
    )
    return failed(Code.CONNECT_FAILED, message) if may_pass else unusable(message)


def _how_it_ended(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


async def _ready_line(spawned: process.Child, said: bytearray) -> JsonObject:
    """Read stderr up to the ready line. That may hold the token, so it never gets into `said`."""
    rest = b""
    async for data in spawned.stderr:
        *lines, rest = (rest[:_MAX_LINE_BYTES] + data).split(b"\n")
        for line in lines:
            if line.startswith(_READY):
                return object_in(line[len(_READY) :]) or {}
            said += line + b"\n"
            del said[:-MAX_SHOWN]
    if not rest.startswith(_READY):
        said += rest
    ending = _how_it_ended(await spawned.process.wait())
    raise _not_started(f"{ending} before it was ready", said[-MAX_SHOWN:], may_pass=True)


async def _address(ready: JsonObject) -> tuple[Endpoint, str]:
    """Return where the child listens, and its bearer token."""
    if any(ready.get(name) != value for name, value in _SPOKEN.items()):
        raise _not_started("speaks a protocol that this caret-bridge does not know")
    try:
        endpoint = Endpoint.parse(str(ready.get("url")))
        path = Path(str(ready.get("authTokenFile")))
        token = (await on_disk(partial(read_small_file, path))).decode().strip()
    except (OSError, ValueError):
        raise _not_started("named no address and token that can be used", may_pass=True) from None
    if not (is_loopback(endpoint.host) and is_token(token)):
        raise _not_started("named no loopback address, or no token")
    return endpoint, token


class Child:
    """One process that has shaken hands. Once it has died, every call fails with `failure`."""

    def __init__(
        self, links: Http1Pool, address: tuple[Endpoint, str], program: str, folders: Folders
    ) -> None:
        self.program = program
        self.cwd = str(folders.work)
        self.folder = folders.own
        self.died = trio.Event()
        self.failure: Failure | None = None
        self._client = Client(links, *address, self._lost)
        self._doubted = trio.Event()
        self._users = 0
        # It may have a run that we could not cancel, and that goes on being billed.
        self.has_runaway = False

    @property
    def stream_count(self) -> int:
        return self._client.stream_count

    async def call(
        self,
        method: str,
        body: JsonObject,
        *,
        secrets: Sequence[str] = (),
        seconds: float = _CALL_SECONDS,
    ) -> JsonObject:
        """Make a unary call. Raises SdkError if the child refuses it, or else FailureError."""
        self._check_alive()
        async with move_on_after_awake(seconds):
            return await self._client.call(method, body, secrets)
        self.doubt()
        problem = f"Cursor's SDK Bridge did not answer {method} within {seconds:g} s."
        raise failed(Code.STALLED, f"{problem} Check the network, and run {DOCTOR}.")

    def stream(
        self, method: str, body: JsonObject, *, secrets: Sequence[str] = ()
    ) -> AbstractAsyncContextManager[Stream]:
        """Open a streaming call. The caller sets every deadline."""
        self._check_alive()
        return self._client.stream(method, body, secrets)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the process for one agent. If it has a runaway, it ends with the last of them."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self.has_runaway and not self._users:
                self.end(_RUNAWAY)

    def doubt(self) -> None:
        """Have the child pinged, and replaced if it does not answer."""
        self._doubted.set()

    def end(self, failure: Failure) -> None:
        """Fail the open calls, and have the process killed. The first reason stands."""
        self.failure = self.failure or failure
        self.died.set()

    async def read_last_words(self) -> None:
        """Wait briefly for the open calls to read what the process sent before it died."""
        with trio.move_on_after(_LAST_WORDS_SECONDS):
            await self._client.wait_for_links()

    def close(self) -> None:
        self.end(_STOPPED)
        self._client.close()

    async def answer_doubts(self, seconds: float) -> None:
        while not self.failure:
            await self._doubted.wait()
            try:
                await self.call("Ping", {}, seconds=seconds)
            except FailureError:
                problem = "Cursor's SDK Bridge stopped answering, and was ended. Try again."
                self.end(Failure(Code.CONNECTION_LOST, problem))
            self._doubted = trio.Event()

    def _check_alive(self) -> None:
        # Another program may have its port by now, and must not be sent a key.
        if self.failure:
            raise FailureError(self.failure)

    async def _lost(self) -> Failure:
        self.doubt()
        with trio.move_on_after(_DEATH_SECONDS):
            await self.died.wait()
        return self.failure or _DROPPED


async def _vet(child: Child) -> None:
    """Refuse a child that does not know the list of tools, since it would leave them all on."""
    await child.call("Ping", {})
    if (await child.call("GetVersion", {})).get("protocolVersion") != "sdk.v1":
        raise _not_started("does not speak sdk.v1")
    # Its version cannot tell: every release gives the same one. With no key, this stays offline.
    options = {"tools": {"names": [_NO_SUCH_TOOL]}, "local": {"cwd": [child.cwd]}}
    problem = "ignores the list of allowed tools, so Cursor's own would run unasked"
    try:
        await child.call("CreateAgent", {"options": options})
    except SdkError as error:
        if error.connect_code == "invalid_argument" and "tool" in error.text.lower():
            return
        problem = f"did not show that it knows the list of allowed tools ({error.connect_code})"
    raise unusable(
        f"{child.program} {problem}. It is not used. To upgrade it, run: {install_command()}",
    )


class _Start:
    """One try at starting a child, which all who need it wait for."""

    def __init__(self) -> None:
        self.over = trio.Event()
        self.child: Child | None = None
        self.failure = _STOPPED


class Children:
    """Keeps at most one living child, and starts it on demand. The SdkRuntime has one."""

    def __init__(self, services: Services, environ: Mapping[str, str]) -> None:
        self._services = services
        self._environ = environ
        direct = Dialler(services.settings, {}, trio.open_tcp_stream)
        self._links = Http1Pool(services.background, direct)
        self._start: _Start | None = None

    @property
    def running(self) -> Child | None:
        child = self._start and self._start.child
        return child if child and not child.failure else None

    @property
    def connection_count(self) -> int:
        return self._links.open_count

    async def current(self) -> Child:
        """Return the child, or raise why none starts. A cancel leaves the start going."""
        start = self._start
        if start is None or (start.over.is_set() and not self.running):
            check_route(self._services.settings, self._environ)
            start = self._start = _Start()
            self._services.background.start_soon(self._keep, start)
        await start.over.wait()
        if start.child is None:
            raise FailureError(start.failure)
        return start.child

    async def _keep(self, start: _Start) -> None:
        """Own one child from before its start until its files are gone."""
        try:
            async with AsyncExitStack() as stack:
                await self._live(stack, start)
        except* Exception as errors:
            start.failure = failure_from(errors)
            self._services.log.write("error", "sdk_start", code=start.failure.code)
        finally:
            start.over.set()

    async def _live(self, stack: AsyncExitStack, start: _Start) -> None:
        settings, log, began = self._services.settings, self._services.log, trio.current_time()
        program, folders, spawned = await self._spawn(stack)
        tasks = await stack.enter_async_context(trio.open_nursery())
        tasks.start_soon(process.keep_tail, spawned.stdout, bytearray())
        said, seconds = bytearray(), 2 * settings.connect_timeout
        async with move_on_after_awake(seconds) as waiting:
            address = await _address(await _ready_line(spawned, said))
            child = Child(self._links, address, program, folders)
            stack.callback(child.close)
            # From here on stderr may quote a prompt, so it is never shown.
            tasks.start_soon(process.keep_tail, spawned.stderr, bytearray())
            tasks.start_soon(_report_exit, spawned.process, child)
            await _vet(child)
        if waiting.cancelled_caught:
            raise _not_started(f"was not ready within {seconds:g} s", said, may_pass=True)
        log.write("info", "sdk_start", milliseconds=round(1000 * (trio.current_time() - began)))
        start.child = child
        start.over.set()
        tasks.start_soon(child.answer_doubts, settings.ping_timeout)
        await child.died.wait()
        log.write("warning", "sdk_died")
        await child.read_last_words()
        tasks.cancel_scope.cancel()

    async def _spawn(self, stack: AsyncExitStack) -> tuple[str, Folders, process.Child]:
        settings = self._services.settings
        try:
            program = await on_disk(partial(find_program, settings, self._environ))
            # A cancel in the middle would leave the folder to nobody.
            with trio.CancelScope(shield=True):
                folders = await on_disk(partial(Folders.make, settings))
        except OSError as error:
            problem = f"{state_folder(settings)} cannot be written ({cause(error)})."
            raise failed(Code.STORAGE_ERROR, f"{problem} Try another --state-dir.") from None
        stack.push_async_callback(_remove, folders)
        command, variables = [program, "--workspace", str(folders.work)], folders.variables(program)
        try:
            spawned = await stack.enter_async_context(
                process.started(command, folders.work, variables, private=folders.own)
            )
        except OSError as error:
            problem = f"at {program} cannot be run ({cause(error)})"
            raise _not_started(problem, may_pass=error.errno in _SHORTAGES) from None
        return program, folders, spawned


async def _report_exit(spawned: trio.Process, child: Child) -> None:
    ending = _how_it_ended(await spawned.wait())
    problem = f"Cursor's SDK Bridge {ending}. Try again: the next run starts another."
    child.end(Failure(Code.CONNECTION_LOST, problem))


async def _remove(folders: Folders) -> None:
    with trio.CancelScope(shield=True), suppress(OSError):
        await on_disk(folders.remove, _REMOVE_SECONDS)
