"""One Send: its stream, and the tasks that live exactly as long as it does.

The pump reads messages, has the Reading interpret them, and carries out the effects. Beside it run
the clocks and our own tools. Whichever first has a failure decides, and cancels the others.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import trio
from attrs import evolve

from bridge.core.runtime import RunContext
from bridge.core.watchdog import Watchdog
from bridge.model.content import JsonObject
from bridge.model.events import Notice, Text
from bridge.model.failure import Code, Failure, FailureError
from bridge.model.markup import Output
from bridge.model.quirks import PROBE_ADVICE
from bridge.model.settings import Settings
from bridge.runtimes.sdk.agent import Agent
from bridge.runtimes.sdk.callbacks import Callbacks
from bridge.runtimes.sdk.calls import CustomCalls
from bridge.runtimes.sdk.client import Stream
from bridge.runtimes.sdk.errors import DOCTOR
from bridge.runtimes.sdk.options import Offer
from bridge.runtimes.sdk.reading import CallEnded, Reading, WebCall
from bridge.system.awake import sleep_tick, tick_for
from bridge.system.threads import aside

# Observed: the child sends a keepalive after 15 s of quiet.
SILENCE_SECONDS = 45


class Attempt:
    """One stream of a run. It lives for one call of `run`, which its SdkExecution makes."""

    def __init__(
        self, context: RunContext, settings: Settings, agent: Agent, reading: Reading
    ) -> None:
        self._context = context
        self._backlog = context.backlog
        self._transcript = context.conversation.transcript
        self._agent = agent
        self._reading = reading
        self._watchdog = Watchdog(settings, reading, context.tools.calls, context.backlog.put)
        self._scope = trio.CancelScope()
        self._failure: Failure | None = None
        self._silence = 0.0

    async def run(
        self, message: JsonObject, secrets: Sequence[str], offer: Offer, callbacks: Callbacks
    ) -> Failure | None:
        """Play the stream to its result. Return why the turn failed, or None if it is whole."""
        agent, reading = self._agent, self._reading
        with self._scope:
            async with trio.open_nursery() as tasks:
                calls = CustomCalls(
                    self._context, offer, reading, callbacks.made, tasks, self._output, self._fail
                )
                callbacks.routes[agent.id] = calls.answer
                try:
                    tasks.start_soon(self._time)
                    tasks.start_soon(self._listen_for_life)
                    await self._pump(await agent.send(message, secrets), calls)
                except FailureError as error:
                    agent.note(error)
                    self._fail(error.failure)
                finally:
                    del callbacks.routes[agent.id]
                    if reading.result is None:
                        callbacks.stopping[agent.id] = agent.stopped
                    agent.hand_back(reading.run_id, is_over=reading.result is not None)
                    self._output(reading.flush())
                    calls.close(is_whole=reading.has_finished)
                tasks.cancel_scope.cancel()
        if self._failure and reading.result is None:
            return self._failure
        # To keep the prompt out of an error's words takes a pass over it.
        size = 0 if reading.has_finished else sum(map(len, secrets))
        verdict = await aside(partial(reading.verdict, secrets), size)
        if not isinstance(verdict, Notice):
            return verdict
        self._transcript.answered_in_thinking(verdict.answer)
        self._backlog.put(verdict)
        return None

    def _fail(self, failure: Failure) -> None:
        self._failure = self._failure or failure
        self._scope.cancel()

    async def _time(self) -> None:
        failure = await self._watchdog.wait_for_timeout()
        self._fail(evolve(failure, message=failure.message.replace(PROBE_ADVICE, f"run {DOCTOR}.")))

    async def _listen_for_life(self) -> None:
        while self._silence < SILENCE_SECONDS:
            elapsed = await sleep_tick(tick_for(SILENCE_SECONDS))
            self._silence += elapsed if self._watchdog.listening else 0
        self._agent.child.doubt()
        problem = f"Cursor's SDK Bridge gave no sign of life for {SILENCE_SECONDS:g} s. Try again."
        self._fail(Failure(Code.PING_TIMEOUT, problem))

    def _output(self, events: Iterable[Output]) -> None:
        for event in events:
            self._backlog.put(event)
            if isinstance(event, Text):
                self._transcript.said(event.text)

    async def _pump(self, stream: Stream, calls: CustomCalls) -> None:
        backlog, reading, watchdog = self._backlog, self._reading, self._watchdog
        while reading.result is None:
            if backlog.full:
                watchdog.host_is_behind = True
                await backlog.wait_for_room()
                watchdog.host_is_behind = False
            watchdog.listening = True
            payloads = await stream.payloads()
            watchdog.listening, self._silence = False, 0
            if not payloads:
                return
            progress = reading.progress
            for effect in reading.read(payloads, trio.current_time()):
                if isinstance(effect, CallEnded | WebCall):
                    calls.apply(effect)
                else:
                    self._output([effect])
            if reading.progress != progress:
                calls.note_news()
                backlog.note_progress()
