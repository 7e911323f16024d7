"""The `cloud` part of a scenario: what a cloud run says, and how the API misbehaves."""

from typing import Any, Literal

import attrs

from bridge.testing.options import Failure
from bridge.testing.reading import bounded

Route = Literal[
    "create",
    "follow_up",
    "list",
    "agent",
    "run",
    "stream",
    "cancel",
    "usage",
    "artifacts",
    "link",
    "storage",
    "archive",
    "unarchive",
    "delete",
    "models",
]


@attrs.frozen
class Beat:
    """Something that a cloud run does: `delay` first, then one of the other keys."""

    delay: float = 0
    text: str | None = None
    thinking: str | None = None
    repeat: int = bounded(1, 1, 1_000_000)
    event: str | None = None
    data: Any = None
    hold: bool = False

    def __attrs_post_init__(self) -> None:
        if [self.text, self.thinking, self.event, self.hold or None].count(None) < 3:
            raise ValueError("give only one of text, thinking, event and hold")


@attrs.frozen
class RouteFault:
    """Trouble for the requests to one route, after `skip` good ones."""

    route: Route
    skip: int = 0
    times: int | None = None
    delay: float = 0
    reply: Failure | None = None
    drop: bool = False
    # The service does the work, and only its answer is late, replaced or lost.
    performed: bool = False

    def is_due(self, count: int) -> bool:
        return count > self.skip and (self.times is None or count <= self.skip + self.times)


@attrs.frozen
class StreamCut:
    """Ends one connection to a run's stream early, after that many frames."""

    after: int = 0
    by: Literal["drop", "close", "error", "silence", "half_frame", "garbage"] = "drop"


@attrs.frozen
class Cloud:
    """How the fake of the Cloud Agents API behaves."""

    script: tuple[Beat, ...] = (
        Beat(text="This is the fake cloud, not a real agent. "),
        Beat(text="You said: {{prompt}}"),
    )
    status: Literal["FINISHED", "ERROR", "CANCELLED", "EXPIRED"] = "FINISHED"
    error: Any = None
    withhold_result: bool = False
    cuts: tuple[StreamCut, ...] = ()
    resume: Literal["exact", "overlap", "restart", "refuse"] = "exact"
    heartbeat: float = 15
    cancel_delay: float = 0
    usage_lag: int = 0
    faults: tuple[RouteFault, ...] = ()
    artifacts: dict[str, str] = attrs.Factory(lambda: {"artifacts/notes.txt": "Fake notes.\n"})
    storage_url: str | None = None
    agents: int = bounded(1, 0, 1000)
    page_size: int = bounded(100, 1, 100)

    def __attrs_post_init__(self) -> None:
        if self.heartbeat <= 0:
            raise ValueError("heartbeat must be more than 0")
