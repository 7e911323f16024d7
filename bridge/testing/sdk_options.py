"""A scenario's `sdk`: how the fake of Cursor's SDK Bridge program behaves."""

from typing import Literal

import attrs

from bridge.testing.converter import bounded, need, refuse_unused

Method = Literal[
    "Ping",
    "GetVersion",
    "Shutdown",
    "SetToolCallback",
    "Me",
    "ListModels",
    "CreateAgent",
    "ResumeAgent",
    "Send",
    "CancelRun",
    "CloseAgent",
    "DeleteAgent",
    "GetRun",
    "ListRuns",
]


@attrs.frozen
class CallFault:
    """Trouble for the calls of one method, after `skip` good ones: a delay, then an error or `by`.

    The start-up probe is no call of CreateAgent here.
    """

    method: Method
    skip: int = 0
    times: int | None = None
    delay: float = 0
    code: str | None = None
    message: str = "Error"
    # The number of an sdk.v1.SdkErrorCode.
    sdk_code: int = bounded(0, 0, 2**31 - 1)
    retry_after: int | None = None
    by: Literal["drop", "hang", "die", "garbage"] | None = None

    def __attrs_post_init__(self) -> None:
        refuse_unused(self, self.by, 'beside "by"', "code")
        refuse_unused(self, not self.code, 'without "code"', "message", "sdk_code", "retry_after")


@attrs.frozen
class Sdk:
    """How the fake of Cursor's SDK Bridge program starts, answers and stops."""

    start: Literal["silent", "exit", "garbage", "new_schema", "no_token"] | None = None
    times: int | None = None
    start_delay: float = 0
    stop_delay: float = 0
    ignores_tools: bool = False
    faults: tuple[CallFault, ...] = ()
    keepalive: float = 0.2
    ignores_cancel: bool = False
    late_callback: bool = False

    def __attrs_post_init__(self) -> None:
        need(self.keepalive > 0, "keepalive must be more than 0")
        refuse_unused(self, not self.start, 'without "start"', "times")

    def of_the_process(self) -> "Sdk":
        """Return these settings without those that each run may have for itself."""
        return attrs.evolve(
            self, keepalive=Sdk().keepalive, ignores_cancel=False, late_callback=False
        )
