"""A run on the agent endpoint: its attempts, and the host's follow-ups."""

import time
import uuid
from typing import assert_never

import trio
from attrs import evolve

from bridge.agent import rpc
from bridge.agent.errors import classify
from bridge.agent.explanation import explain
from bridge.agent.history import replay
from bridge.agent.run_request import request_context, run_request
from bridge.agent.selection import Selection
from bridge.agent.tools import ToolSet
from bridge.agent.turn import Turn
from bridge.auth.credentials import Credential
from bridge.connect.errors import ServiceError
from bridge.model.content import text_of
from bridge.model.events import CANCELLED, COMPLETED, End, Notice, Started
from bridge.model.failure import Code, Failure, FailureError, failed
from bridge.model.requests import Cancel, FollowUp, Run, Steer, ToolResult
from bridge.runtime.attempt import Attempt, Completed, Outcome, RunPorts
from bridge.runtime.calls import OpenCalls
from bridge.runtime.images import load_run_images
from bridge.runtime.job import Job
from bridge.runtime.retries import Retries, Retry
from bridge.runtime.services import Services
from bridge.runtime.steering import Steering
from bridge.store.blobs import RunBlobs


class LocalRun(Job):
    def __init__(self, services: Services, run: Run) -> None:
        super().__init__()
        self._services = services
        self._run = run
        self._first_request_id = self._request_id = str(uuid.uuid4())
        self._log = services.log.for_request(self._request_id)
        self._calls = OpenCalls(self.backlog.put, self._cancel_if_stranded)
        self._steering = Steering(self.backlog.put)
        self._host_has_left = False
        self._began = trio.current_time()
        self._attempts = 0
        self._selection = Selection.of(run.choices[0])
        self._turn: Turn | None = None

    def follow_up(self, message: FollowUp) -> None:
        match message:
            case ToolResult():
                self._calls.answer(message)
            case Steer():
                if self.backlog.closed:
                    raise failed(Code.NOT_FOUND, "That run has ended.")
                self._steering.add(message.text)
            case Cancel():
                self.finish(CANCELLED)
            case _:
                assert_never(message)

    def host_left(self) -> None:
        self._host_has_left = True
        self._cancel_if_stranded()

    def _cancel_if_stranded(self) -> None:
        if self._host_has_left and self._calls:
            self.finish(CANCELLED)

    async def _work(self) -> End:
        timeout = self._run.timeout or self._services.settings.run_timeout
        with trio.move_on_after(timeout):
            self._run = await load_run_images(self._run)
            self.backlog.put(Started(self._request_id))
            self._log.write("info", "started", count=len(self._run.tools))
            return await self._try_until_decided()
        problem = f"The run did not end within its timeout of {timeout:g} s. Raise it, or ask less."
        return End.failed(Failure(Code.DEADLINE_EXCEEDED, problem))

    async def _try_until_decided(self) -> End:
        services, run = self._services, self._run
        tools = ToolSet(run.tools)
        selections = [await services.catalog.select(choice) for choice in run.choices]
        retries = Retries(selections, services.settings.retry_delay)
        conversation_id = str(uuid.uuid4())
        while True:
            self._selection = retries.selection
            credential = await services.credentials.current()
            outcome = await self._attempt(credential, tools, conversation_id)
            if isinstance(outcome, Completed):
                if outcome.notice:
                    self.backlog.put(outcome.notice)
                return COMPLETED
            unexplained = isinstance(outcome, ServiceError) and not explain(outcome).text
            if isinstance(outcome, ServiceError):
                secrets = [credential.token, text_of(run.prompt), run.system]
                outcome = classify(outcome, now=time.time(), secrets=secrets, tools=tools)
            retry = await self._remedy(outcome, unexplained, retries, credential)
            if retry is None:
                self._selection = retries.chosen
                return End.failed(outcome)
            self._log.write("warning", retry.notice.code, code=outcome.code)
            self.backlog.put(retry.notice)
            await trio.sleep(retry.delay)
            self._request_id = str(uuid.uuid4())

    async def _remedy(
        self, failure: Failure, unexplained: bool, retries: Retries, credential: Credential
    ) -> Retry | None:
        if (self._turn and self._turn.has_output) or self._steering.any_delivered:
            return None
        if failure.code is Code.UNAUTHENTICATED:
            if retries.may_use("renewal") and await self._services.credentials.renew(credential):
                return retries.use("renewal", Notice("retrying", "Trying with a renewed token."))
            return None
        return retries.after(failure, unexplained=unexplained)

    async def _attempt(
        self, credential: Credential, tools: ToolSet, conversation_id: str
    ) -> Outcome:
        services, run = self._services, self._run
        settings = services.settings
        history = replay(run.system, run.history or ())
        request = run_request(
            prompt=run.prompt,
            system=run.system,
            state=history.state,
            conversation_id=conversation_id,
            message_id=str(uuid.uuid4()),
            selection=self._selection,
            tools=tools,
            quirks=settings.quirk,
        )
        context = request_context(run, tools, services.machine, settings.quirk)
        self._turn = Turn(tools, context, settings.quirk)
        self._attempts += 1
        self._log.write("info", "dialling", attempt=self._attempts, attempt_id=self._request_id)
        headers = rpc.call_headers(settings, credential.token, self._request_id)
        headers["x-original-request-id"] = self._first_request_id
        try:
            call = await services.client.open_call(settings.run_endpoint, rpc.RUN, headers)
        except FailureError as error:
            return error.failure
        self._log.write("info", "stream_open", bytes=len(request.message))
        ports = RunPorts(settings, self.backlog, self._calls, self._steering, self._log)
        return await Attempt(ports, self._turn, RunBlobs(history.blobs), call).run(request)

    async def _wrap_up(self, outcome: End) -> End:
        catalog, selection = self._services.catalog, self._selection
        usage = self._turn.meter.usage() if self._turn else None
        if usage:
            await catalog.learn(selection.name, usage.context_limit)
            usage = evolve(usage, context_limit=catalog.known_limit(selection.name))
        self._steering.give_up()
        error = outcome.error
        if error and self._attempts:
            error = evolve(error, request_id=self._request_id)
        self._log.write(
            "error" if error else "info",
            "end",
            status=outcome.status,
            code=error.code if error else None,
            upstream_code=error.upstream_code if error else None,
            http_status=error.http_status if error else None,
            milliseconds=round(1000 * (trio.current_time() - self._began)),
        )
        params = selection.reported_params or None
        return evolve(outcome, error=error, model=selection.name, model_params=params, usage=usage)
