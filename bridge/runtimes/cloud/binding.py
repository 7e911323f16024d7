"""Ties a conversation to its cloud agent, in the conversation's extras."""

import json
from collections.abc import Sequence

from attrs import evolve

from bridge.core.conversations.view import ConversationView, TurnSummary
from bridge.model.cloud import AGENT_ID
from bridge.model.content import JsonObject, Message, member, present
from bridge.model.failure import Code, FailureError, failed
from bridge.model.requests import AUTO_MODEL, Run
from bridge.runtimes.cloud.api import Api
from bridge.runtimes.cloud.objects import Agent, RunRef, text_at
from bridge.runtimes.cloud.submission import Identity
from bridge.store.records import digest

_KEY = "cloud"


def _digests(api: Api, options: dict[str, JsonObject]) -> dict[str, str]:
    """Digest each option. The variables' digest is keyed, so that nobody can guess a value."""
    texts = {name: json.dumps(part, sort_keys=True) for name, part in options.items()}
    return {
        name: (api.keyed_digest if name == "cloud.env_vars" else digest)(text)[:16]
        for name, text in texts.items()
    }


class Binding:
    """What a conversation stores of its agent. One CloudExecution owns it."""

    def __init__(self, conversation: ConversationView) -> None:
        """Read the state of a conversation that has been taken."""
        self._conversation = conversation
        stored = conversation.record.extras.get(_KEY)
        self._stored: JsonObject = stored if isinstance(stored, dict) else {}
        self._is_creating = False

    @property
    def _message_count(self) -> int:
        return self._conversation.record.message_count

    async def history_for(self, agent: Agent | None) -> Sequence[Message]:
        """Return the whole conversation if it has turns that this agent never saw."""
        count, is_ours = self._message_count, agent and agent.id == self._stored.get("agent")
        known = self._stored.get("messages", count) if is_ours else 0
        return await self._conversation.history() if count != known else ()

    def with_kept_model(self, run: Run) -> Run:
        return self._conversation.choose_model(run)

    async def agent(self, api: Api) -> Agent | None:
        agent, tag = text_at(self._stored, "agent"), text_at(self._stored, "tag")
        # An imported conversation could hold anything.
        agent = agent if AGENT_ID.fullmatch(agent or "") else None
        if self._stored.get("unconfirmed") and (agent or tag):
            if found := await Identity(agent, tag).find(api):
                self._stored = present(agent=found.id, options=self._stored.get("options"))
            return found
        try:
            return await api.agent(agent) if agent else None
        except FailureError as error:
            if error.failure.code is not Code.NOT_FOUND:
                raise
            said = f"The conversation's agent {agent} is deleted, or is another account's."
            message = f"{said} Start a new conversation, or name an agent in cloud.agent."
            raise FailureError(evolve(error.failure, message=message)) from None

    def check_options(self, api: Api, agent: str, options: dict[str, JsonObject]) -> None:
        """Refuse options other than those that the agent was created with."""
        known = self._stored.get("options") if self._stored.get("agent") == agent else None
        given = _digests(api, options)
        if new := [name for name, it in given.items() if member(known, name) != it]:
            problem = (
                "set only when an agent is created, and not known to be what this one has. "
                "Leave it out, or start a new agent."
            )
            raise failed(Code.INVALID_REQUEST, f"{', '.join(new)}: {problem}")

    def model_of(self, agent: Agent | None) -> str | None:
        """Return the model last named for this agent, on which a follow-up stays by default."""
        is_ours = agent and agent.id == self._stored.get("agent")
        return text_at(self._stored, "model") if is_ours else None

    async def expect(self, api: Api, identity: Identity, options: dict[str, JsonObject]) -> None:
        """Store an agent's identity before its creation, whose answer may never be read."""
        self._is_creating = True
        self._stored = present(
            agent=identity.agent, tag=identity.tag, unconfirmed=True, options=_digests(api, options)
        )
        await self._conversation.save_state({_KEY: self._stored})

    async def started(self, run: RunRef, model: str) -> None:
        """Store the prompt, the agent and the model that it is on, which may be a fallback."""
        is_ours = self._is_creating or self._stored.get("agent") == run.agent
        options = self._stored.get("options") if is_ours else None
        self._stored = present(agent=run.agent, options=options, messages=self._message_count + 1)
        self._stored |= {} if model == AUTO_MODEL else {"model": model}
        await self._conversation.save_prompt(model, {_KEY: self._stored})

    def answered(self, run: RunRef) -> TurnSummary | None:
        """Return what to store of an ended run, or None if an earlier attach has stored it."""
        if self._stored.get("answered") == run.run:
            return None
        stored = self._stored | {"answered": run.run}
        known = stored.get("messages")
        is_open = known == self._message_count and "answered" not in self._stored
        if isinstance(known, int):
            stored["messages"] = known + len(self._conversation.transcript.messages())
        return TurnSummary(extras={_KEY: stored}, continues=is_open)
