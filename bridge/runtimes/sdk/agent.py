"""One agent of the child, from its create or resume until it is closed, and kept or deleted.

Neither a dropped stream nor a close stops a run, which would go on being billed. A cancel needs the
run's id, and that comes only with the first message. So the agent has a task of its own, which
outlives a cancelled run for as long as it takes to learn the id, cancel, close and delete. A run
that cannot be cancelled is stopped by ending the child, once no other agent needs that.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from bridge.model.content import JsonObject
from bridge.model.failure import Failure, FailureError, failure_from
from bridge.model.log import Log
from bridge.runtimes.sdk.child import Child
from bridge.runtimes.sdk.client import Stream
from bridge.runtimes.sdk.errors import SdkError
from bridge.runtimes.sdk.reading import message_in, run_id_in
from bridge.store import agent_files
from bridge.system.files import on_disk

# After its release: for the create to be answered and the run to show its id.
_STOP_SECONDS = 30
# For the stream to end after a cancel or a result. Observed: it can ignore a cancel for 15 s.
_DRAIN_SECONDS = 1
_TIDY_SECONDS = 30
_PAUSES = (0, 0.2, 1, 5, 15)
_ENDED = ("FINISHED", "ERROR", "CANCELLED", "EXPIRED")


async def _cancel_open_runs(child: Child, agent_id: str) -> bool:
    """Cancel the runs that the child's own store lists, and return whether one had begun.

    A new agent has one that is queued.
    """
    listed = await child.call("ListRuns", {"agentId": agent_id, "options": {"cwd": child.cwd}})
    runs = [run for run in listed.get("items", ()) if not run.get("status", "").endswith(_ENDED)]
    for run in runs:
        await child.call("CancelRun", {"runId": run.get("runId"), "agentId": agent_id})
    return any(run.get("status", "").endswith("RUNNING") for run in runs)


async def delete_agent(child: Child, agent_id: str) -> None:
    """Delete a closed agent from the child's own store. If that fails, it goes with the child."""
    with trio.move_on_after(_TIDY_SECONDS), suppress(FailureError):
        for pause in _PAUSES:
            try:
                await child.call(
                    "DeleteAgent", {"agentId": agent_id, "options": {"cwd": child.cwd}}
                )
            except SdkError as error:
                if error.agent_is_gone:
                    return
            else:
                return
            await trio.sleep(pause)
            await _cancel_open_runs(child, agent_id)


class Agent:
    """An open agent. An SdkExecution uses it, and must `release` it. SdkRuns runs `live`."""

    def __init__(
        self, child: Child, agent_id: str, options: JsonObject, store: Path | None, *, resumes: bool
    ) -> None:
        """`store` is the folder that the options name, if they name one."""
        self.child = child
        self.id = agent_id
        self.resumes = resumes
        self._options = options
        self._store = store
        self._order, self._orders = trio.open_memory_channel[tuple[JsonObject, Sequence[str]]](1)
        self._stream: Stream | None = None
        self._failure: Failure | None = None
        self._ready, self._handed_back = trio.Event(), trio.Event()
        self._scope = trio.CancelScope()
        self._run_id = ""
        # Whether it is known to have no run that is queued or open.
        self._is_idle = resumes
        # Whether the latest Send may have begun a run that has neither ended nor been cancelled.
        self._may_run = False
        self._is_given_up = self._keeps = False
        self._released = trio.Event()
        # The child does not have it, or has it in a run that we did not start.
        self.is_unusable = False
        # Its run has been told to stop, or is beyond our reach.
        self.stopped = trio.Event()
        self.gone = trio.Event()

    async def send(self, message: JsonObject, secrets: Sequence[str]) -> Stream:
        """Start a run, and lend out its stream until `hand_back`. Raises FailureError."""
        if not self._failure:
            options: JsonObject = {"enableDeltas": True}
            if self.resumes:
                # We hold the conversation, so any open run is one that a dead child has left.
                options["local"] = {"force": True}
            body = {"agentId": self.id, "message": message, "options": options}
            self._ready = trio.Event()
            self._order.send_nowait((body, secrets))
            await self._ready.wait()
        if self._failure:
            raise FailureError(self._failure)
        assert self._stream
        return self._stream

    def hand_back(self, run_id: str, *, is_over: bool) -> None:
        self._run_id, self._is_idle, self._is_given_up = run_id, is_over, not is_over
        self._may_run &= not is_over
        self._handed_back.set()

    def note(self, error: FailureError) -> None:
        self.is_unusable |= isinstance(error, SdkError) and (
            error.agent_is_gone or error.has_active_run
        )

    def release(self, *, keep: bool) -> None:
        """Have any open run cancelled, the agent closed, and unless `keep` its data deleted."""
        self._keeps = keep
        self._scope.deadline = trio.current_time() + _STOP_SECONDS
        self._order.close()
        self._handed_back.set()
        self._released.set()

    async def live(self, earlier: "Agent | None", log: Log) -> None:
        """Do all that is asked of the agent. `earlier` is its last use, if that is not over."""
        try:
            with self.child.in_use():
                if earlier:
                    await earlier.gone.wait()
                with self._scope:
                    await self._work()
                await self._released.wait()
                with trio.move_on_after(_TIDY_SECONDS):
                    await self._tidy()
                self.child.has_runaway |= self._may_run
            if self._store and not self._keeps:
                await on_disk(partial(agent_files.remove_agent, self._store))
        except Exception as error:
            log.write("warning", "sdk_agent_left", code=failure_from(error).code)
        finally:
            self.stopped.set()
            self.gone.set()

    async def _work(self) -> None:
        try:
            if self.resumes:
                await self.child.call("ResumeAgent", {"agentId": self.id, "options": self._options})
            else:
                options = self._options | {"agentId": self.id}
                await self.child.call("CreateAgent", {"options": options})
            async for body, secrets in self._orders:
                if not (self._is_given_up or self._released.is_set()):
                    await self._lend(body, secrets)
        except Exception as error:
            self._failure = failure_from(error)
            if isinstance(error, FailureError):
                self.note(error)
            self._ready.set()

    async def _lend(self, body: JsonObject, secrets: Sequence[str]) -> None:
        self._run_id, self._is_idle, self._handed_back = "", False, trio.Event()
        self._may_run = True
        async with self.child.stream("Send", body, secrets=secrets) as self._stream:
            self._ready.set()
            await self._handed_back.wait()
            stream, self._stream = self._stream, None
            if not self._is_idle:
                await self._cancel(stream)
                self.stopped.set()
            with trio.move_on_after(_DRAIN_SECONDS), suppress(FailureError):
                while await stream.payloads():
                    pass

    async def _cancel(self, stream: Stream) -> None:
        try:
            while not self._run_id:
                with trio.move_on_after(_DRAIN_SECONDS) as quiet:
                    if not (payloads := await stream.payloads()):
                        break
                    ids = (run_id_in(message_in(payload)) for payload in payloads)
                    self._run_id = next(filter(None, ids), "")
                # The child lists no run of an agent that has a store of its own.
                may_list = quiet.cancelled_caught and not self._store
                if may_list and await _cancel_open_runs(self.child, self.id):
                    self._is_idle, self._may_run = True, False
                    return
        except SdkError:
            # The child refused the Send.
            self._may_run = False
        except FailureError:
            pass
        await self._cancel_by_id()

    async def _cancel_by_id(self) -> None:
        if not self._run_id:
            return
        try:
            await self.child.call("CancelRun", {"runId": self._run_id, "agentId": self.id})
        except FailureError as error:
            if not (isinstance(error, SdkError) and error.run_is_over):
                return
        self._is_idle, self._may_run = True, False

    async def _tidy(self) -> None:
        if self._may_run:
            await self._cancel_by_id()
        if not (self._is_idle or self._store):
            with suppress(FailureError):
                await _cancel_open_runs(self.child, self.id)
                self._may_run = False
        with suppress(FailureError):
            await self.child.call("CloseAgent", {"agentId": self.id})
        if not (self._keeps or self._store):
            await delete_agent(self.child, self.id)
