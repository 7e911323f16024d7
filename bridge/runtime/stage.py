"""What all the attempts of one run share: its tools, and its dealings with the host."""

import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import assert_never

from attrs import frozen

from bridge.agent import rpc
from bridge.agent.policy import Policy
from bridge.agent.run_request import request_context, run_request
from bridge.agent.selection import Selection
from bridge.agent.tools import ToolSet
from bridge.agent.turn import Turn
from bridge.model.content import Content
from bridge.model.failure import FailureError
from bridge.model.log import Log
from bridge.model.requests import Answer, Reply, Run, Steer, ToolResult
from bridge.pb.conversation_pb2 import ConversationState
from bridge.runtime.attempt import Attempt, Outcome
from bridge.runtime.backlog import Backlog
from bridge.runtime.calls import OpenCalls
from bridge.runtime.ports import RunPorts
from bridge.runtime.services import Services
from bridge.runtime.steering import Steering
from bridge.runtime.toolbox import Toolbox
from bridge.runtime.transcript import Transcript
from bridge.store.blobs import Blobs


@frozen(kw_only=True)
class Opening:
    """What one attempt starts from."""

    prompt: Content
    state: ConversationState
    conversation_id: str
    blobs: Blobs
    selection: Selection
    token: str
    request_id: str
    first_request_id: str


class Stage:
    def __init__(
        self,
        services: Services,
        run: Run,
        backlog: Backlog,
        transcript: Transcript,
        log: Log,
        on_call: Callable[[], None],
    ) -> None:
        """`on_call` is told whenever the run starts to wait for the host."""
        self._services = services
        self._run = run
        self._policy = Policy.of(run)
        self.calls = OpenCalls(backlog.put, on_call)
        self.steering = Steering(backlog.put, transcript, self._policy)
        self._toolbox = Toolbox(services, run, self._policy, backlog, self.calls)
        self._ports = RunPorts(
            services.settings,
            backlog,
            self.calls,
            self.steering,
            transcript,
            log,
            self._toolbox.perform,
        )
        self.tools = ToolSet(())
        # That of the latest attempt.
        self.turn: Turn | None = None

    @property
    def has_acted(self) -> bool:
        """Whether another attempt would repeat output or a side effect."""
        return bool(self.turn and self.turn.has_output) or self.steering.any_delivered

    def reply(self, message: Reply) -> None:
        match message:
            case ToolResult() | Answer():
                self.calls.answer(message)
            case Steer():
                self.steering.add(message.text)
            case _:
                assert_never(message)

    @asynccontextmanager
    async def prepared(self) -> AsyncIterator[None]:
        """Attempts are made inside this. Nothing that it sets up outlives it."""
        async with self._toolbox.opened() as served:
            offered = [tool for tool in self._run.tools if self._policy.lists(tool.name)]
            self.tools = ToolSet(offered, served)
            yield

    async def attempt(self, opening: Opening) -> Outcome:
        services, settings = self._services, self._services.settings
        request = run_request(
            prompt=opening.prompt,
            system=self._run.system,
            state=opening.state,
            conversation_id=opening.conversation_id,
            message_id=str(uuid.uuid4()),
            selection=opening.selection,
            tools=self.tools,
            quirks=settings.quirk,
            mode=self._policy.mode,
            with_builtins=self._policy.has_builtins,
        )
        context = request_context(self._run, self.tools, services.machine, settings.quirk)
        context.MergeFrom(self._toolbox.context)
        self.turn = Turn(self.tools, context, settings.quirk, self._policy)
        headers = rpc.call_headers(settings, opening.token, opening.request_id)
        headers["x-original-request-id"] = opening.first_request_id
        try:
            call = await services.client.open_call(
                settings.run_endpoint, rpc.RUN, headers, services.credentials.refreshed
            )
        except FailureError as error:
            return error.failure
        if services.recorder:
            call = services.recorder.watch(call, self._run, opening.token)
        self._ports.log.write("info", "stream_open", bytes=len(request.message))
        return await Attempt(self._ports, self.turn, opening.blobs, call).run(request)
