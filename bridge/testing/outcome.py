"""What `conform` reads in a scenario: what its user does, and how its run should end."""

from pathlib import PureWindowsPath
from typing import Literal

import attrs

from bridge.testing.converter import need, refuse_unused


@attrs.frozen
class Outcome:
    """How a right client ends a run of this scenario. `conform` judges by it."""

    # How the run ends. `conform` judges only the status, and names the code to a reader. By
    # `stalled`, `ping_timeout`, `connect_failed` and the notice `no_end_stream` it knows which
    # timeout to shorten.
    status: Literal["completed", "failed", "cancelled"]
    error_code: str | None = None
    notice: str | None = None
    # The whole answer. Without it, that is all the text which the fake sent, and a run that fails
    # may show less.
    text: str | None = None
    # What the user should see as the answer, if that is not `text`.
    shown: str | None = None
    # To complete takes an ability that a client need not have, so a failure is right too.
    may_fail: bool | None = None
    # By path, the workspace's files afterwards. False stands for one that must not exist.
    files: dict[str, str | bool] | None = None

    def __attrs_post_init__(self) -> None:
        refuse_unused(self, self.status != "completed", "on a run that fails", "may_fail")
        for name, content in (self.files or {}).items():
            need(content is not True, f'"files": give the text of {name}, or false')
            path = PureWindowsPath(name)
            is_inside = path.parts and not path.anchor and ".." not in path.parts
            need(is_inside and "\0" not in name, f'"files": {name!r} is not in the workspace')


@attrs.frozen
class User:
    """What the user types under `conform`: the prompt, and a message during the turn."""

    # What `conform` puts on stdin. If given, it must reach the service whole.
    prompt: str | None = None
    # What the user adds once the answer has begun. It must reach the service at most once.
    steer: str | None = None

    def __attrs_post_init__(self) -> None:
        for text in (self.prompt, self.steer):
            need(text is None or (text.strip() and "\0" not in text), "a user types some text")
