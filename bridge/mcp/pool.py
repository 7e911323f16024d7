"""The MCP servers of the process. Runs share one while its whole configuration is the same.

A run leases a Server, which starts on first use. Each start is a _Life with a task of its own, so
that a failure costs only the calls to that server. Idle servers are stopped after a while.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import trio
from attrs import fields_dict
from cachetools import FIFOCache

from bridge.mcp.config import ExpandedServer
from bridge.model.failure import first_error
from bridge.model.json_text import whole_unicode
from bridge.model.outcomes import ToolError
from bridge.model.settings import Settings
from bridge.model.workspace import McpServer
from bridge.net.dial import Dialler
from bridge.system.awake import move_on_after_awake
from bridge.system.threads import import_in_thread

_MAX_REASON_CHARACTERS = 2000
# A shorter value is no credential, and could be a part of any word.
_SHORTEST_SECRET = 8
_URL = re.compile(r"(https?://)(?:[^/\s]*@)?([^/\s?'\"]*)[^\s'\"]*")
# What Pydantic adds for a developer.
_DEBUGGING = re.compile(r"(?s) \[type=.*")
if TYPE_CHECKING:
    from bridge.mcp.session import Session

T = TypeVar("T")

_IDLE_SECONDS = 600
_MAX_IDLE_SERVERS = 16
# Bounds an orderly end as a whole. Its steps have shorter limits of their own.
_GOODBYE_SECONDS = 10
# Past this the oldest is forgotten, and so asked about again.
_MAX_ANSWERS = 4096


def _describe(error: BaseException) -> str:
    """Return why a server failed, in words that the model and the user may read."""
    error = first_error(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    said = error.strerror if isinstance(error, OSError) else _DEBUGGING.sub("", str(error))
    # The SDK's MCPError, which is not imported here since this module loads before the SDK.
    if data := getattr(getattr(error, "error", None), "data", None):
        said = f"{said} {json.dumps(data, ensure_ascii=False, default=str)}"
    return said or type(error).__name__


def failure(server: McpServer, reason: str) -> ToolError:
    """Return a server's failure, less the credentials that it or its URL may quote."""
    variables = server.variables if isinstance(server, ExpandedServer) else {}
    for name, value in (*variables.items(), *server.env.items(), *server.headers.items()):
        for secret in (value, value.rpartition(" ")[2]):
            if len(secret) >= _SHORTEST_SECRET:
                reason = reason.replace(secret, f"[{name}]")
    reason = " ".join(whole_unicode(_URL.sub(r"\1\2", reason)).split())
    return ToolError(f"The MCP server failed: {reason[:_MAX_REASON_CHARACTERS].rstrip('.')}.")


def identity_of(config: McpServer, *context: str | None) -> str:
    """Return a digest of all that a server is started with, and of `context`."""
    fields = [getattr(config, name) for name in fields_dict(McpServer)]
    ordered = [sorted(each.items()) if isinstance(each, dict) else each for each in fields]
    return hashlib.sha256(ascii([*ordered, *context]).encode()).hexdigest()


class _Life:
    """One start of a server, up to its end. Its Server holds it, and the pool's nursery runs it."""

    def __init__(self, config: McpServer) -> None:
        self._config = config
        self.session: Session | None = None
        self.ending: str | None = None
        # Set once there is a session or an ending.
        self.decided = trio.Event()
        self._over = trio.Event()
        self._scope = trio.CancelScope()
        self._calls: set[trio.CancelScope] = set()

    def end(self, reason: str) -> None:
        if self.ending is None:
            self.ending = reason
            self._scope.relative_deadline = _GOODBYE_SECONDS if self.session else 0
            self.decided.set()
            self._over.set()
            for call in self._calls:
                call.cancel()

    async def live(
        self, dialler: Dialler, start_seconds: float, on_change: Callable[[], None]
    ) -> None:
        try:
            with self._scope:
                await import_in_thread("bridge.mcp.session")
                from bridge.mcp.session import open_session

                async with trio.open_nursery() as tasks:
                    tasks.start_soon(self._limit_start, start_seconds)
                    opening = open_session(self._config, dialler, self.end, on_change)
                    async with opening as self.session:
                        # A server that has started again may have other tools.
                        on_change()
                        self.decided.set()
                        await self._over.wait()
        except* Exception as errors:
            # Whatever a server or the SDK does costs only the calls to that server.
            self.end(_describe(errors))
        finally:
            self.end("the bridge is shutting down")
            self.session = None

    async def _limit_start(self, seconds: float) -> None:
        async with move_on_after_awake(seconds):
            await self.decided.wait()
        if not self.decided.is_set():
            self.end(f"it did not start within {seconds:g} s")

    async def use(self, work: "Callable[[Session], Awaitable[T]]", seconds: float) -> T:
        await self.decided.wait()
        if self.session and self.ending is None:
            async with move_on_after_awake(seconds) as call:
                self._calls.add(call)
                try:
                    return await work(self.session)
                except ToolError:
                    raise
                except Exception as error:
                    raise failure(self._config, self.ending or _describe(error)) from None
                finally:
                    self._calls.remove(call)
            if self.ending is None:
                reason = f"it did not answer within {seconds:g} s"
                # It may be stuck for good. Other calls in progress get their own time, though.
                if not self._calls:
                    self.end(reason)
                raise ToolError(str(failure(self._config, reason)), "timeout")
        raise failure(self._config, str(self.ending))


class Server:
    """A server in the pool. It starts when it is first used, and again after each end."""

    def __init__(self, start: Callable[[Callable[[], None]], _Life]) -> None:
        self._start = start
        self._life: _Life | None = None
        self.users = 0
        self.idle_since = 0.0
        # Set when its tools may have changed, and then replaced.
        self.changed = trio.Event()

    def _note_change(self) -> None:
        self.changed.set()
        self.changed = trio.Event()

    @property
    def is_running(self) -> bool:
        return self._life is not None and self._life.ending is None

    async def use(self, work: "Callable[[Session], Awaitable[T]]", seconds: float) -> T:
        """Do work on the server's session within a time limit. Raises ToolError."""
        if self._life is None or not self.is_running:
            self._life = self._start(self._note_change)
        return await self._life.use(work, seconds)

    def stop(self) -> None:
        if self._life:
            self._life.end("it was stopped")


class Approvals:
    """What the host has answered about starting the servers that repositories define.

    The pool owns it, so it lasts as long as the process. A key stands for one exact server.
    A yes holds for every later run. A no holds for its conversation, and for the subagents of the
    run that got it.
    """

    def __init__(self) -> None:
        self._answers = FIFOCache[tuple[str, str | None], bool](_MAX_ANSWERS)
        self._refused_in_open_runs: Counter[str] = Counter()

    def standing(self, key: str, conversation: str | None) -> bool | None:
        if conversation is None and self._refused_in_open_runs[key]:
            return False
        return self._answers.get((key, conversation), self._answers.get((key, None)))

    def note(self, key: str, conversation: str | None, *, allow: bool) -> None:
        if allow or conversation is not None:
            self._answers[key, None if allow else conversation] = allow

    @contextmanager
    def refusing(self, key: str) -> Iterator[None]:
        """Hold a no while its run lasts, for the run's subagents, which have no conversation."""
        self._refused_in_open_runs[key] += 1
        try:
            yield
        finally:
            self._refused_in_open_runs -= Counter([key])


class ServerPool:
    """Every server of the process, running or idle. The Bridge owns it, until its end."""

    def __init__(self, tasks: trio.Nursery, settings: Settings, dialler: Dialler) -> None:
        self._tasks = tasks
        self._settings = settings
        self._dialler = dialler
        self._servers: dict[str, Server] = {}
        self._is_sweeping = False
        self.approvals = Approvals()

    @contextmanager
    def leased(self, config: McpServer) -> Iterator[Server]:
        def start(on_change: Callable[[], None]) -> _Life:
            life, seconds = _Life(config), self._settings.mcp_start_timeout
            self._tasks.start_soon(life.live, self._dialler, seconds, on_change)
            return life

        server = self._servers.setdefault(identity_of(config), Server(start))
        server.users += 1
        try:
            yield server
        finally:
            server.users -= 1
            server.idle_since = trio.current_time()
            self._stop_idle()
            if self._servers and not self._is_sweeping:
                self._is_sweeping = True
                self._tasks.start_soon(self._sweep)

    def _stop_idle(self) -> None:
        idle = [(key, server) for key, server in self._servers.items() if not server.users]
        idle.sort(key=lambda item: -item[1].idle_since)
        for rank, (key, server) in enumerate(idle):
            is_old = trio.current_time() - server.idle_since > _IDLE_SECONDS
            if is_old or rank >= _MAX_IDLE_SERVERS or not server.is_running:
                self._servers.pop(key).stop()

    async def _sweep(self) -> None:
        while self._servers:
            await trio.sleep(_IDLE_SECONDS / 10)
            self._stop_idle()
        self._is_sweeping = False
