"""A run on the agent endpoint: its attempts, and the host's follow-ups."""

import time
import uuid

import trio
from attrs import evolve

from bridge.agent.errors import classify
from bridge.agent.explanation import explain
from bridge.agent.history import replay
from bridge.agent.selection import Selection
from bridge.auth.credentials import Credential
from bridge.connect.errors import ServiceError
from bridge.model.content import text_of
from bridge.model.events import CANCELLED, COMPLETED, End, Notice, Started, Usage
from bridge.model.failure import Code, Failure, failed
from bridge.model.requests import Cancel, FollowUp, Run
from bridge.runtime.attempt import Completed, Outcome
from bridge.runtime.images import load_run_images
from bridge.runtime.job import Job
from bridge.runtime.retries import Retries, Retry
from bridge.runtime.services import Services
from bridge.runtime.stage import Opening, Stage
from bridge.runtime.transcript import Transcript
from bridge.store.blobs import RunBlobs


class LocalRun(Job):
    def __init__(self, services: Services, run: Run, *, transient: bool = False) -> None:
        super().__init__()
        self._services = services
        self._run = run
        self._first_request_id = self._request_id = str(uuid.uuid4())
        self._log = services.log.for_request(self._request_id)
        self._transcript = Transcript(enabled=run.conversation is not None)
        self._stage = Stage(
            services, run, self.backlog, self._transcript, self._log, self._cancel_if_stranded
        )
        self._host_has_left = False
        self._began = trio.current_time()
        self._attempts = 0
        self._selection = Selection.of(run.choices[0])

    def follow_up(self, message: FollowUp) -> None:
        if isinstance(message, Cancel):
            self.finish(CANCELLED)
        elif self.finished:
            raise failed(Code.NOT_FOUND, "That run has ended.")
        else:
            self._stage.reply(message)

    @property
    def accepted(self) -> bool:
        """Whether the model is at work, so that the turn can no longer be refused outright."""
        return bool(self._stage.turn and self._stage.turn.accepted)

    @property
    def announced_calls(self) -> int:
        """Tool calls that the service has announced, and not yet made."""
        return self._stage.turn.announced.outstanding if self._stage.turn else 0

    @property
    def usage(self) -> Usage | None:
        """As it stands now."""
        return self._stage.turn.meter.usage() if self._stage.turn else None

    def host_left(self) -> None:
        self._host_has_left = True
        self._cancel_if_stranded()

    def _cancel_if_stranded(self) -> None:
        if self._host_has_left and self._stage.calls:
            self.finish(CANCELLED)

    async def _work(self) -> End:
        timeout = self._run.timeout or self._services.settings.run_timeout
        with trio.move_on_after(timeout):
            self._run = await load_run_images(self._run)
            self.backlog.put(Started(self._request_id))
            self._log.write("info", "started", count=len(self._run.tools))
            async with self._stage.prepared():
                return await self._try_until_decided()
        problem = f"The run did not end within its timeout of {timeout:g} s. Raise it, or ask less."
        return End.failed(Failure(Code.DEADLINE_EXCEEDED, problem))

    async def _try_until_decided(self) -> End:
        services, run = self._services, self._run
        selections = [await services.catalog.select(choice) for choice in run.choices]
        retries = Retries(selections, services.settings.retry_delay)
        conversation_id = str(uuid.uuid4())
        while True:
            self._selection = retries.selection
            credential = await services.credentials.current()
            outcome = await self._attempt(credential, conversation_id)
            if isinstance(outcome, Completed):
                if outcome.notice:
                    self.backlog.put(outcome.notice)
                return COMPLETED
            unexplained = isinstance(outcome, ServiceError) and not explain(outcome).text
            if isinstance(outcome, ServiceError):
                secrets = [credential.token, text_of(run.prompt), run.system]
                outcome = classify(
                    outcome, now=time.time(), secrets=secrets, tools=self._stage.tools
                )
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
        if self._stage.has_acted:
            return None
        if failure.code is Code.UNAUTHENTICATED:
            if retries.may_use("renewal") and await self._services.credentials.renew(credential):
                return retries.use("renewal", Notice("retrying", "Trying with a renewed token."))
            return None
        return retries.after(failure, unexplained=unexplained)

    async def _attempt(self, credential: Credential, conversation_id: str) -> Outcome:
        history = replay(self._run.system, self._run.history or ())
        self._attempts += 1
        self._log.write("info", "dialling", attempt=self._attempts, attempt_id=self._request_id)
        opening = Opening(
            prompt=self._run.prompt,
            state=history.state,
            conversation_id=conversation_id,
            blobs=RunBlobs(history.blobs),
            selection=self._selection,
            token=credential.token,
            request_id=self._request_id,
            first_request_id=self._first_request_id,
        )
        return await self._stage.attempt(opening)

    async def _wrap_up(self, outcome: End) -> End:
        catalog, selection = self._services.catalog, self._selection
        usage = self.usage
        if usage:
            await catalog.learn(selection.name, usage.context_limit)
            usage = evolve(usage, context_limit=catalog.known_limit(selection.name))
        self._stage.steering.give_up()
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
