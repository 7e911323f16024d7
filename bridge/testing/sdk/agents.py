"""The agents of the fake, in files under its home folder, where a later program finds them."""

import hashlib
import json
import uuid
from pathlib import Path
from typing import Any

import attrs

_KEPT_RUNS = 20


@attrs.define
class Agent:
    """What is stored of an agent. Its options are not: each resume must bring them again."""

    id: str
    cwd: str
    # The folder of its own store, if it is not in the default one.
    root: str = ""
    # Each part of its instructions, by its tag.
    told: dict[str, str] = attrs.Factory(dict)
    messages: list[dict[str, Any]] = attrs.Factory(list)
    # The status of each run, by its id. A new agent has one that is queued.
    runs: dict[str, str] = attrs.Factory(lambda: {f"run-{uuid.uuid4()}": "CREATING"})

    def runs_in(self, *statuses: str) -> list[str]:
        return [run for run, status in self.runs.items() if status in statuses]

    def begin_run(self) -> str:
        """Start the queued run, or a new one, and return its id."""
        (run,) = self.runs_in("CREATING") or [f"run-{uuid.uuid4()}"]
        self.runs = dict(list(self.runs.items())[-_KEPT_RUNS:]) | {run: "RUNNING"}
        return run


class Agents:
    """The stores of one program. An agent is read once, and then shared by all who ask for it."""

    def __init__(self, home: Path) -> None:
        self._default = home / ".cursor" / "projects" / "fake"
        self._read: dict[Path, Agent] = {}

    def _path(self, agent_id: str, root: str) -> Path:
        name = hashlib.sha256(agent_id.encode()).hexdigest()[:32]
        return Path(root or self._default) / f"{name}.json"

    def get(self, agent_id: str, root: str = "") -> Agent | None:
        path = self._path(agent_id, root)
        if not path.exists():
            self._read.pop(path, None)
        elif path not in self._read:
            self._read[path] = Agent(**json.loads(path.read_bytes()) | {"root": root})
        return self._read.get(path)

    def with_run(self, run_id: str) -> Agent | None:
        """Find a run as the real program does: in the default store only."""
        return next((a for a in self._read.values() if run_id in a.runs and not a.root), None)

    def save(self, agent: Agent) -> None:
        path = self._path(agent.id, agent.root)
        self._read[path] = agent
        path.parent.mkdir(parents=True, exist_ok=True)
        # In two moves, as the program may be killed at any time.
        path.with_suffix(".new").write_text(json.dumps(attrs.asdict(agent)), encoding="utf-8")
        path.with_suffix(".new").replace(path)

    def forget(self, agent: Agent) -> None:
        """Read the agent anew next time, as another program may use its store meanwhile."""
        if not agent.runs_in("CREATING", "RUNNING"):
            self._read.pop(self._path(agent.id, agent.root), None)

    def delete(self, agent: Agent) -> None:
        self.forget(agent)
        self._path(agent.id, agent.root).unlink(missing_ok=True)


def root_of(options: dict[str, Any]) -> str:
    return str(options.get("local", {}).get("store", {}).get("rootDir", ""))
