"""Reads the API's objects. It is in beta, so unknown fields and statuses are let through."""

import re
from typing import Any

from attrs import frozen

from bridge.model.cloud import AGENT_ID
from bridge.model.content import JsonObject, member, present
from bridge.model.events import Usage
from bridge.model.failure import Code, FailureError, failed
from bridge.model.results import AgentSummary, Branch

ENDED = frozenset({"FINISHED", "ERROR", "CANCELLED", "EXPIRED"})
_RUN_ID = re.compile(r"[A-Za-z0-9_-]{1,200}")


def text_at(value: Any, *path: str) -> str | None:
    found = member(value, *path)
    return found if isinstance(found, str) and found else None


def count_at(value: Any, *path: str) -> int | None:
    found = member(value, *path)
    return found if type(found) is int and found >= 0 else None


def list_at(value: Any, *path: str) -> list[Any]:
    found = member(value, *path)
    return found if isinstance(found, list) else []


def malformed(what: str) -> FailureError:
    problem = f"The cloud API's answer has no usable {what}. Check --cloud-endpoint and any proxy."
    return failed(Code.PROTOCOL_ERROR, problem)


def _id(text: str | None, pattern: re.Pattern[str], what: str) -> str:
    if not (text and pattern.fullmatch(text)):
        raise malformed(what)
    return text


def items_of(page: JsonObject) -> list[Any]:
    if not isinstance(page.get("items"), list):
        raise malformed("list of items")
    return list_at(page, "items")


def agent_url(agent: str) -> str:
    return f"https://cursor.com/agents/{agent}"


@frozen
class Agent:
    """A cloud agent, as the API last described it."""

    id: str
    url: str
    name: str
    latest_run: str | None
    # As a host sees it.
    shown: AgentSummary

    @classmethod
    def read(cls, raw: Any) -> "Agent":
        agent = _id(text_at(raw, "id"), AGENT_ID, "agent id")
        url, latest = text_at(raw, "url") or agent_url(agent), text_at(raw, "latestRunId")
        repos = [
            present(url=text_at(repo, "url"), pr_url=text_at(repo, "prUrl"))
            for repo in list_at(raw, "repos")
        ]
        place = present(type=text_at(raw, "env", "type"), name=text_at(raw, "env", "name"))
        shown = AgentSummary(
            agent=agent,
            name=text_at(raw, "name"),
            status=(text_at(raw, "status") or "unknown").lower(),
            url=url,
            created_at=text_at(raw, "createdAt"),
            updated_at=text_at(raw, "updatedAt"),
            environment=place or None,
            repos=repos or None,
        )
        return cls(agent, url, shown.name or "", latest and run_id(latest), shown)


def run_id(text: str | None) -> str:
    return _id(text, _RUN_ID, "run id")


@frozen
class RunRef:
    """The ids that name one run of one agent."""

    agent: str
    url: str
    run: str

    @classmethod
    def latest_of(cls, agent: Agent) -> "RunRef":
        if agent.latest_run is None:
            raise failed(Code.NOT_FOUND, f"The agent {agent.id} has no run.")
        return cls(agent.id, agent.url, agent.latest_run)

    @property
    def path(self) -> str:
        return f"/v1/agents/{self.agent}/runs/{self.run}"


@frozen
class RunState:
    """What the service says of a run at one moment."""

    status: str
    # The last assistant message.
    text: str | None = None
    cause: str | None = None
    branches: tuple[Branch, ...] = ()
    # True if only a status frame says that it has ended.
    presumed: bool = False

    @classmethod
    def read(cls, raw: Any) -> "RunState":
        """Read the API's Run object, or the stream's `result` event."""
        if not (status := text_at(raw, "status")):
            raise malformed("run status")
        branches = tuple(
            Branch(repo=repo, branch=text_at(row, "branch"), pr_url=text_at(row, "prUrl"))
            for row in list_at(raw, "git", "branches")
            if (repo := text_at(row, "repoUrl"))
        )
        causes = (text_at(raw, "error", *path) for path in ((), ("message",), ("code",)))
        text = text_at(raw, "result") or text_at(raw, "text")
        return cls(status.upper(), text, next(filter(None, causes), None), branches)

    @property
    def ended(self) -> bool:
        return self.status in ENDED


def usage_of(raw: JsonObject, run: str) -> Usage | None:
    """Return the run's usage, or None for all zeros, which are documented as not yet recorded."""
    usage = next((member(r, "usage") for r in list_at(raw, "runs") if member(r, "id") == run), None)
    fresh, output, read, written = (
        count_at(usage, f"{name}Tokens") for name in ("input", "output", "cacheRead", "cacheWrite")
    )
    if not (fresh or output or read or written):
        return None
    return Usage(
        # The API counts cached tokens apart. Our input includes them.
        input_tokens=None if fresh is None else fresh + (read or 0) + (written or 0),
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
