"""Gets from a request to the cloud run that it means: a new agent's, a follow-up, or the latest."""

from attrs import evolve

from bridge.core.documents import documents_as_text
from bridge.model.cloud import Attach
from bridge.model.content import Content, JsonObject, TextPart, documents_of, present, text_of
from bridge.model.events import Notice
from bridge.model.failure import TRY_NEXT_MODEL, Code, FailureError, failed
from bridge.model.requests import AUTO_MODEL, ModelChoice, Run
from bridge.model.retelling import retold, steps_of
from bridge.model.settings import Settings
from bridge.runtimes.cloud import bodies
from bridge.runtimes.cloud.api import Api
from bridge.runtimes.cloud.binding import Binding
from bridge.runtimes.cloud.objects import Agent, RunRef
from bridge.runtimes.cloud.submission import Identity, Submission

_COMMIT_ADVICE = (
    "A commit works as a ref only if it is on the default branch or in a pull request: "
    "name its branch."
)


def _with_real_models(run: Run, settings: Settings) -> Run:
    real = settings.real_model
    return evolve(
        run,
        model=real(run.choices[0].model),
        fallback_models=tuple(evolve(one, model=real(one.model)) for one in run.fallback_models),
        subagents=tuple(evolve(one, model=one.model and real(one.model)) for one in run.subagents),
    )


class Launch:
    """Finds or starts the cloud run for one request. Its CloudExecution owns it."""

    def __init__(self, binding: Binding, submission: Submission) -> None:
        self._submission = submission
        self.binding = binding
        # What is known so far, for an End that comes early.
        self.agent: str | None = None
        self.model: str | None = None
        self.params: dict[str, str] = {}

    async def attach(self, api: Api, request: Attach) -> RunRef:
        agent = await (api.agent(request.agent) if request.agent else self.binding.agent(api))
        if agent is None:
            raise failed(Code.NOT_FOUND, "That conversation has no cloud agent to attach to.")
        return RunRef.latest_of(agent)

    async def submit(self, api: Api, run: Run) -> RunRef:
        api.secrets += bodies.secrets_of(run)
        named = run.cloud and run.cloud.agent
        agent = await (api.agent(named) if named else self.binding.agent(api))
        # An agent that the host names has a model of its own.
        asked = run if named else self.binding.with_kept_model(run)
        real = _with_real_models(asked, api.settings)
        # The API does not document a follow-up's model, so it is sent only to change the agent's.
        stays = run.model is None and not run.model_params and agent
        if stays and real.model == self.binding.model_of(agent):
            real = evolve(real, model=None, model_params={})
        run = real
        title = text_of(run.prompt)
        if history := await self.binding.history_for(agent):
            record = retold(steps_of(history))
            api.secrets.append(text_of(record))
            run = evolve(run, prompt=(*record, TextPart("The new message:"), *run.prompt))
        if documents_of(run.prompt):
            run = evolve(run, prompt=await documents_as_text(run.prompt, api.notify))
            api.secrets.append(text_of(run.prompt))
        bodies.check(run)
        if agent:
            self.agent = agent.id
            self.binding.check_options(api, agent.id, bodies.agent_options(run))
        elif run.cloud:
            bodies.check_new_agent(run.cloud)
        choice, *fallbacks = run.choices
        while True:
            try:
                model = await self._model(api, agent, choice)
                return await self._send(api, run, agent, model, title)
            except FailureError as error:
                failure = error.failure
                if self._submission.in_doubt or failure.code not in TRY_NEXT_MODEL or not fallbacks:
                    raise
            before, choice = choice.model, fallbacks.pop(0)
            said = f"Trying {choice.model}, as {before} failed with {failure.code}"
            api.notify(Notice("model_fallback", f"{said}: {failure.message}"))

    async def ask_again(self, api: Api, run: Run, agent: str, message: Content) -> RunRef:
        """Send the run's agent one more message, which the conversation does not keep."""
        api.secrets.append(text_of(message))
        body = bodies.turn_body(evolve(run, prompt=message), None)
        return await self._submission.follow_up(api, await api.agent(agent), body, preempt=False)

    async def _model(self, api: Api, agent: Agent | None, choice: ModelChoice) -> JsonObject | None:
        self.model, self.params = choice.model, {}
        if choice.model == AUTO_MODEL:
            self.model = self.binding.model_of(agent) or AUTO_MODEL
            return None
        self.params = bodies.completed_params(choice, await api.models())
        pairs = [{"id": name, "value": value} for name, value in self.params.items()]
        return present(id=choice.model, params=pairs or None)

    async def _send(
        self, api: Api, run: Run, agent: Agent | None, model: JsonObject | None, title: str
    ) -> RunRef:
        body = bodies.turn_body(run, model)
        if agent:
            return await self._submission.follow_up(api, agent, body, preempt=run.preempt)
        options = bodies.agent_options(run)
        identity = Identity.new(has_variables="cloud.env_vars" in options)
        for part in (identity.body(title), *options.values()):
            body |= part
        await self.binding.expect(api, identity, options)
        self.agent = identity.agent
        try:
            return await self._submission.create(api, identity, body)
        except FailureError as error:
            failure = error.failure
            if failure.code is Code.INVALID_REQUEST and bodies.names_a_commit(run):
                failure = evolve(failure, message=f"{failure.message} {_COMMIT_ADVICE}")
            raise FailureError(failure) from None
