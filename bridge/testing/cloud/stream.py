"""Serves one connection to a run's event stream."""

import trio

from bridge.testing.cloud.answers import ApiError
from bridge.testing.cloud.options import StreamCut
from bridge.testing.cloud.runs import Frame, Run
from bridge.testing.http.exchange import Exchange, GoneError

_HEADERS = {"content-type": "text/event-stream", "x-cursor-stream-retention-seconds": "86400"}
_UNAVAILABLE = {"code": "stream_unavailable", "message": "Run stream is no longer available"}
_OVERLAP = 4


def _start(run: Run, last_id: str | None) -> int:
    """The index of the first frame to send."""
    if last_id is None or run.options.resume == "restart":
        return 0
    matches = [index for index, frame in enumerate(run.frames) if frame.id == last_id]
    if not matches or run.options.resume == "refuse":
        raise ApiError(400, "invalid_last_event_id", "Last-Event-ID does not belong to this run")
    return max(0, matches[-1] + 1 - (_OVERLAP if run.options.resume == "overlap" else 0))


async def _cut(exchange: Exchange, cut: StreamCut) -> None:
    match cut.by:
        case "silence":
            await exchange.wait_closed()
        case "error":
            await exchange.send([Frame("error", _UNAVAILABLE).encode(), Frame("done", {}).encode()])
        case "half_frame":
            await exchange.send([b'event: assistant\ndata: {"text":"cut'])
        case "garbage":
            await exchange.send([b"event: assistant\ndata: <html>\n\n"])
    if cut.by == "drop":
        await exchange.link.hang_up()
    else:
        await exchange.finish()


async def _wait_for_more(exchange: Exchange, run: Run, sent: int) -> None:
    async def until_gone() -> None:
        await exchange.wait_closed()
        waits.cancel_scope.cancel()

    async with trio.open_nursery() as waits:
        waits.start_soon(until_gone)
        if sent < len(run.frames):
            waits.cancel_scope.deadline = run.began + run.frames[sent].due
        if run.due_count() <= sent:
            await run.changes.next()
        waits.cancel_scope.cancel()
    if exchange.gone:
        raise GoneError


async def serve_stream(exchange: Exchange, run: Run) -> None:
    last_id = exchange.headers.get("last-event-id")
    run.resumed_from.append(last_id)
    sent = _start(run, last_id)
    number, cuts = run.requests["connections"], run.options.cuts
    run.requests["connections"] += 1
    cut = cuts[number] if number < len(cuts) else None
    stop = sent + cut.after if cut else None
    exchange.respond(200, _HEADERS)
    # As recorded: the replay of an ended run opens with its terminal status.
    await exchange.send([run.status_frame(run.status).encode()])
    while True:
        frames = run.frames[sent : run.due_count() if stop is None else min(stop, run.due_count())]
        sent += len(frames)
        await exchange.send(frame.encode() for frame in frames)
        if cut and sent == stop:
            return await _cut(exchange, cut)
        if run.is_over and sent >= len(run.frames) and not run.options.withhold_result:
            return await exchange.finish()
        with trio.move_on_after(run.options.heartbeat) as quiet:
            await _wait_for_more(exchange, run, sent)
        if quiet.cancelled_caught:
            await exchange.send([Frame("heartbeat", {}).encode()])
