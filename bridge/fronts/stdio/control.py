"""The lines that belong to no request, and the bound on a request's id."""

from attrs import frozen

from bridge.fronts.stdio.vocabulary import RequestId
from bridge.model.failure import Failure

# Every event repeats the id.
MAX_ID_LENGTH = 1024


@frozen
class Ready:
    protocol: int
    version: str
    capabilities: list[str]


@frozen
class Refused:
    line: int
    error: Failure
    request: RequestId | None


@frozen
class Shutdown:
    pass
