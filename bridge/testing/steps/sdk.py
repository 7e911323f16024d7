"""Steps that only the fake of Cursor's SDK Bridge program can play: see `testing/sdk/`."""

from typing import Any, Literal

import attrs

from bridge.testing.call import RunCall
from bridge.testing.report import RefusalError
from bridge.testing.steps.base import ScenarioStep


class _SdkStep(ScenarioStep):
    """A step that fails a run on any other runtime."""

    async def play(self, call: RunCall) -> None:
        raise RefusalError("invalid_argument", "fake backend: this scenario needs --runtime sdk")


@attrs.frozen
class SdkDie(_SdkStep):
    """The program ends at once, as on an uncaught error. Its open runs stay open in its store."""


@attrs.frozen
class SdkFrame(_SdkStep):
    """Any RunStreamMessage, as JSON."""

    json: dict[str, Any]


@attrs.frozen
class SdkResult(_SdkStep):
    """Ends the run with this status, in a stream that itself ends well."""

    status: Literal["FINISHED", "ERROR", "CANCELLED", "EXPIRED"]
    message: str | None = None
    error_code: str | None = None
