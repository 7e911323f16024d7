"""Reads a request's body, and makes a CompletionRequest of it: in a thread, if it is large."""

import re
from collections.abc import Iterable
from functools import partial

import trio
from attrs import evolve, frozen
from starlette.requests import Request

from bridge.fronts.http.budget import JsonBudget
from bridge.fronts.http.compaction import summary_request
from bridge.fronts.http.completion_request import CompletionRequest, Strict
from bridge.fronts.http.dialects.base import Dialect, Writer
from bridge.fronts.http.errors import Problem, RefusedError
from bridge.fronts.shared.fields import Field
from bridge.fronts.shared.rules import Checker
from bridge.model.failure import Code, Failure, FailureError
from bridge.model.limits import MAX_LINE_BYTES, MIB, STRETCH
from bridge.model.text import decode_text
from bridge.system.threads import aside

# Several times the largest context. It keeps every pass over a request's text short.
_MAX_TOKENS = 4_000_000
# With more, one collection of garbage would hold the event loop for too long.
_MAX_MESSAGES = 50_000
_TOO_LONG = Failure(
    Code.CONTEXT_OVERFLOW,
    f"It has over {_MAX_TOKENS:,} tokens or {_MAX_MESSAGES:,} messages. Send less.",
)
_NAMES_STORED = re.compile(rb'"(previous_response_)?id"')
_BODY_SECONDS = 60
_TOO_LARGE = Problem(413, "limit_exceeded", f"The body is over {MAX_LINE_BYTES // MIB} MiB.")
_INCOMPLETE = Problem(408, "invalid_request", f"The body did not come within {_BODY_SECONDS} s.")
_ENCODED = Problem(415, "invalid_request", "Content-Encoding: send the body uncompressed.")


@frozen
class Intake:
    """A request that has been read."""

    # It holds the CompletionRequest.
    writer: Writer
    # The request for a summary that must come first, if a compaction is due.
    summary: CompletionRequest | None


async def read_body(request: Request) -> bytes:
    """Return the whole body. Raises RefusedError if it is compressed, too large or too slow."""
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise RefusedError(_ENCODED)
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > MAX_LINE_BYTES:
        raise RefusedError(_TOO_LARGE)
    chunks: list[bytes] = []
    size = 0
    with trio.move_on_after(_BODY_SECONDS) as waiting:
        while (message := await request.receive())["type"] == "http.request":
            chunks.append(message["body"])
            if (size := size + len(chunks[-1])) > MAX_LINE_BYTES:
                raise RefusedError(_TOO_LARGE)
            if not message.get("more_body"):
                break
    if waiting.cancelled_caught or message["type"] != "http.request":
        raise RefusedError(_INCOMPLETE)
    return await aside(partial(b"".join, chunks), size)


def _decoded(data: bytes, budget: JsonBudget) -> Field:
    try:
        body = Field(budget.decode(decode_text(data, "The body")))
    except FailureError as error:
        raise RefusedError(Problem(400, error.failure.code, error.failure.message)) from None
    if not isinstance(body.value, dict):
        raise body.error("expected an object.")
    return body


def _count(data: bytes, dialect: Dialect, checker: Checker) -> int:
    body = _decoded(data, budget := JsonBudget())
    checker.check(body, dialect.fields)
    # An estimate does not depend on the model, and OpenAI lets it be left out.
    named = Field(body.value | {"model": body["model"].value or "auto", "store": False})
    return dialect.read(named, budget).estimated_tokens


def _read(data: bytes, dialect: Dialect, checker: Checker, default_model: str | None) -> Intake:
    budget = JsonBudget()
    body = _decoded(data, budget)
    if default_model and not body["model"].given:
        body = Field(body.value | {"model": default_model})
    # Before each of them is checked and read.
    if isinstance(listed := body["messages"].value, list) and len(listed) > _MAX_MESSAGES:
        raise FailureError(_TOO_LONG)
    checker.check(body, dialect.fields)
    request = dialect.read(body, budget)
    if len(request.messages) > _MAX_MESSAGES or request.estimated_tokens > _MAX_TOKENS:
        raise FailureError(_TOO_LONG)
    summary = summary_request(request)
    if request.compaction and not summary:
        request = evolve(request, compaction=None)
    (summary or request).precompute()
    return Intake(dialect.writer(request, body), summary)


def _vet(tools: Iterable[Strict]) -> None:
    from bridge.fronts.http.strict import vet_schemas

    vet_schemas(tools)


def _size(data: bytes, dialect: Dialect) -> int | None:
    """Return the size of the work, or None if the body may name a long history that is stored."""
    return None if dialect.stores and _NAMES_STORED.search(data, 0, STRETCH) else len(data)


async def count_tokens(data: bytes, dialect: Dialect, checker: Checker) -> int:
    return await aside(partial(_count, data, dialect, checker), _size(data, dialect))


async def take_in(
    data: bytes, dialect: Dialect, checker: Checker, default_model: str | None
) -> Intake:
    """Raises RefusedError or FailureError."""
    intake = await aside(
        partial(_read, data, dialect, checker, default_model), _size(data, dialect)
    )
    request = intake.writer.request
    if strict := [tool.strict for tool in request.tools.values() if tool.strict]:
        await aside(partial(_vet, strict))
    if request.output:
        await aside(partial(_vet, [request.output]))
    return intake
