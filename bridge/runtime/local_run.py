"""A run on the agent endpoint: its attempts, and the host's follow-ups."""

import time
import uuid

import trio
from attrs import evolve

from bridge.agent.errors import classify
from bridge.agent.explanation import explain
from bridge.agent.selection import Selection
from bridge.agent.usage import with_subagents
from bridge.auth.credentials import Credential
from bridge.connect.errors import ServiceError
from bridge.model.content import estimate_tokens, text_of
from bridge.model.events import CANCELLED, COMPLETED, End, Notice, Started, Status, Usage
from bridge.model.failure import Code, Failure, failed
from bridge.model.requests import Cancel, FollowUp, Run
from bridge.pb.conversation_pb2 import ConversationState
from bridge.runtime.attempt import Completed, Outcome
from bridge.runtime.continuity import Continuity, Start, rebuilt_notice
from bridge.runtime.hold import Hold
from bridge.runtime.images import load_run_images, names_image_files
from bridge.runtime.job import Job
from bridge.runtime.retries import Retries, Retry, blames_state
from bridge.runtime.services import Services
from bridge.runtime.stage import Opening, Stage
from bridge.runtime.transcript import Transcript
from bridge.runtime.transient import TransientHold
from bridge.store.records import Change

_CHECK_SECONDS = 10
_CUT = Notice("transcript_cut", "The turn is too long to keep whole, so its end is not stored.")


class LocalRun(Job):
    def __init__(self, services: Services, run: Run, *, transient: bool = False) -> None:
        super().__init__()
        self._services = services
        self._run = run
        # The second is that of the latest attempt.
        self._first_request_id = self.request_id = str(uuid.uuid4())
        self._log = services.log.for_request(self.request_id)
        self._transient = transient
        self._hold: Hold | None = None
        self._continuity: Continuity | None = None
        # A checkpoint that came before the turn's latest message, and so lacks it.
        self._outdated: ConversationState | None = None
        self._transcript = Transcript(
            enabled=run.conversation is not None,
            transient=transient,
            on_growth=self._outdate_checkpoint,
        )
        self._stage = Stage(
            services, run, self.backlog, self._transcript, self._log, self._cancel_if_stranded
        )
        self._host_has_left = False
        self._began = trio.current_time()
        self._attempts = 0
        self._selection = Selection.of(run.choices[0])

    def _admit(self) -> None:
        conversations, name = self._services.conversations, self._run.conversation
        if name is not None and self._transient:
            self._hold = conversations.hold_transient(name, self)
        elif name is not None:
            preempt, is_vetted = self._run.preempt, not names_image_files(self._run)
            self._hold = conversations.hold(name, self, preempt=preempt, is_vetted=is_vetted)

    def _outdate_checkpoint(self) -> None:
        self._outdated = self._stage.turn.checkpoint if self._stage.turn else None

    def stands_for(self, fingerprint: str) -> None:
        """After a transient run's End: that of its host's transcript, answer included."""
        if isinstance(self._hold, TransientHold):
            self._hold.stands_for(fingerprint)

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
        turn, start = self._stage.turn, self._continuity and self._continuity.start
        if not turn:
            return None
        carried = start.tokens if start else None
        own = turn.meter.usage(carried and carried + estimate_tokens(self._transcript.size))
        return with_subagents(own, self._stage.subagent_usages)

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
            if self._hold:
                await self._hold.take()
            self._continuity = continuity = Continuity(
                self._run, self._hold, self._services.conversations.pool, self.backlog.put
            )
            await continuity.compare_histories()
            self.backlog.put(Started(self.request_id))
            self._log.write("info", "started", count=len(self._run.tools))
            async with self._stage.prepared():
                return await self._try_until_decided(continuity)
        problem = f"The run did not end within its timeout of {timeout:g} s. Raise it, or ask less."
        return End.failed(Failure(Code.DEADLINE_EXCEEDED, problem))

    async def _try_until_decided(self, continuity: Continuity) -> End:
        services, run = self._services, self._run
        credential = await services.credentials.current()
        selections = [await services.catalog.select(one, credential.account) for one in run.choices]
        retries = Retries(selections, services.settings.retry_delay)
        self._selection = retries.selection
        while True:
            start = await continuity.start_for(credential.account)
            outcome = await self._attempt(credential, start)
            if isinstance(outcome, Completed):
                if outcome.notice:
                    self.backlog.put(outcome.notice)
                return COMPLETED
            said = None
            if isinstance(outcome, ServiceError):
                said = explain(outcome).text
                secrets = [credential.token, text_of(run.prompt), run.system]
                outcome = classify(
                    outcome, now=time.time(), secrets=secrets, tools=self._stage.tools
                )
            retry = self._rebuild(outcome, said, retries, continuity, start)
            retry = retry or await self._remedy(outcome, said == "", retries, credential)
            if retry is None:
                self._selection = retries.chosen
                return End.failed(outcome)
            self._log.write("warning", retry.notice.code, code=outcome.code)
            self.backlog.put(retry.notice)
            await trio.sleep(retry.delay)
            self.request_id = str(uuid.uuid4())
            self._selection = retries.selection
            credential = await services.credentials.current()

    def _rebuild(
        self,
        failure: Failure,
        said: str | None,
        retries: Retries,
        continuity: Continuity,
        start: Start,
    ) -> Retry | None:
        if self._stage.has_acted or not retries.may_use("rebuild"):
            return None
        if said is None or not blames_state(failure, said, is_known=start.is_known):
            return None
        continuity.refuse()
        why = f"the service refused the conversation's state ({failure.upstream_code})"
        return retries.use("rebuild", rebuilt_notice(why))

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

    async def _attempt(self, credential: Credential, start: Start) -> Outcome:
        self._attempts += 1
        self._log.write("info", "dialling", attempt=self._attempts, attempt_id=self.request_id)
        opening = Opening(
            prompt=start.prompt,
            state=start.state,
            conversation_id=start.upstream.id,
            blobs=start.blobs,
            selection=self._selection,
            token=credential.token,
            request_id=self.request_id,
            first_request_id=self._first_request_id,
        )
        return await self._stage.attempt(opening)

    async def _save(self, hold: Hold, outcome: End, usage: Usage | None) -> bool | None:
        continuity, turn = self._continuity, self._stage.turn
        if not continuity:
            return await hold.save(None)
        # A turn that failed before any output is left out, so that to retry does not repeat it.
        took_place = outcome.status is not Status.FAILED or self._stage.has_acted
        if not (took_place and turn and continuity.start):
            return await hold.save(continuity.change(None))
        checkpoint = None
        if outcome.status is Status.COMPLETED and turn.checkpoint is not self._outdated:
            with self.time_limit(_CHECK_SECONDS):
                checkpoint = await continuity.usable(turn.checkpoint)
        if self._transcript.is_cut and not self._transient:
            self.backlog.put(_CUT)
        change = evolve(
            continuity.change(self._transcript.messages()) or Change(),
            workspace=self._run.workspace,
            model=self._selection.name,
            context_tokens=usage.context_tokens if usage else None,
            upstream=continuity.upstream_after(checkpoint, outcome.error),
        )
        return await hold.save(change)

    async def _wrap_up(self, outcome: End) -> End:
        catalog, selection = self._services.catalog, self._selection
        usage = self.usage
        self._stage.steering.give_up()
        try:
            if self._hold:
                outcome = evolve(outcome, saved=await self._save(self._hold, outcome, usage))
        finally:
            if self._continuity:
                self._continuity.close()
            if self._hold:
                self._hold.release()
        if usage:
            with self.time_limit(_CHECK_SECONDS):
                await catalog.learn(selection.name, usage.context_limit)
            usage = evolve(usage, context_limit=catalog.known_limit(selection.name))
        error = outcome.error
        if error and self._attempts:
            error = evolve(error, request_id=self.request_id)
        self._log.end(outcome, trio.current_time() - self._began)
        params = selection.reported_params or None
        return evolve(outcome, error=error, model=selection.name, model_params=params, usage=usage)
