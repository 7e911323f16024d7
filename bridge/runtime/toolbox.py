"""The tools that the bridge itself runs for one run."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from bridge.agent.policy import Policy
from bridge.model.operations import Operation
from bridge.model.outcomes import Outcome, Problem
from bridge.model.requests import Run
from bridge.model.workspace import ServedTool
from bridge.pb.context_pb2 import RequestContext
from bridge.runtime.backlog import Backlog
from bridge.runtime.calls import OpenCalls
from bridge.runtime.ports import OnOutput
from bridge.runtime.services import Services


class Toolbox:
    def __init__(
        self, services: Services, run: Run, policy: Policy, backlog: Backlog, calls: OpenCalls
    ) -> None:
        self.context = RequestContext()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Sequence[ServedTool]]:
        yield ()

    async def perform(self, call: str, operation: Operation, on_output: OnOutput) -> Outcome:
        return Problem(f"Only the host can run {operation.name}.", "refused")
