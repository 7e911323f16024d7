"""Every deadline, at its default, on a virtual clock: neither early nor over a second late."""

import pytest

from tests.support.steps import OPEN_CALL, SAID, TEXT, TOOLS, do, envelope, error


def every(seconds, step, times=None):
    return do("repeat", steps=[do("delay", seconds=seconds), step], times=times)


def update(**case):
    return do("message", json={"interaction_update": case})


NOT_PROGRESS = {
    "silence": "hang",
    "heartbeats": do("heartbeats", interval=7),
    "checkpoints": every(7, "checkpoint"),
    "blob writes": every(7, do("kv_set", data="x")),
    "blob reads": every(7, do("kv_get", id="x")),
    "empty messages": every(7, envelope(b"")),
    "unknown messages": every(7, envelope(b"\xfa\x07\x00")),
    "unknown updates": every(7, envelope(b"\x0a\x03\xfa\x07\x00")),
    "empty deltas": every(7, update(text_delta={})),
    "a frame that never ends": do(
        "repeat", steps=[do("envelope", length=9999), every(7, do("raw", text="x"))]
    ),
}
PROGRESS = {
    "text": TEXT,
    "thinking": do("thinking", text="Hm"),
    "token counts": do("tokens"),
    "tool updates": update(partial_tool_call={"call_id": "theirs"}),
    "execs": do("exec", kind=900),
    "queries": do("query", kind="switch_mode"),
}


@pytest.mark.parametrize("noise", NOT_PROGRESS.values(), ids=NOT_PROGRESS)
def test_a_stall_comes_at_its_deadline_with_text_and_usage_kept(simulate, noise):
    world = simulate([TEXT, do("tokens", count=5), noise], progress_timeout=40)
    events = world.finish(world.start(), within=41)
    assert (events.outcome, events.text, events.notices) == ("stalled", SAID, ["waiting"] * 2)
    assert events.end["usage"]["output_tokens"] == 5
    assert world.now >= 40


@pytest.mark.parametrize("work", PROGRESS.values(), ids=PROGRESS)
def test_slow_work_outlasts_three_stall_periods(simulate, work):
    world = simulate(
        [every(9, work, times=4), TEXT], first_progress_timeout=10, progress_timeout=10
    )
    assert world.finish(world.start()).outcome == "completed"


def test_the_first_progress_has_its_own_deadline(simulate):
    world = simulate([do("heartbeats", interval=7)], progress_timeout=5)
    assert world.finish(world.start(), within=181).outcome == "stalled"
    assert world.now >= 180


def test_a_tool_may_take_ten_stall_periods_with_heartbeats_throughout(simulate):
    world = simulate(["tools", do("wait", closes=True), TEXT], progress_timeout=10)
    run = world.start(tools=TOOLS)
    call = world.expect("tool_call", run)["call"]
    world.advance(100)
    world.send("tool_result", run, call=call, content="at last")
    events, (record,) = world.finish(run), world.records
    assert (events.outcome, events.text, events.notices) == ("completed", SAID, [])
    # Each is at most half a second early, and never late.
    assert record["heartbeats"] in range(20, 24)
    assert record["exec_heartbeats"] in range(33, 41)


def test_the_stall_clock_starts_afresh_after_a_tool_result(simulate):
    world = simulate(["tools", "hang"], progress_timeout=10)
    run = world.start(tools=TOOLS)
    call = world.expect("tool_call", run)["call"]
    world.advance(25.2)
    world.send("tool_result", run, call=call, content="ok")
    assert world.finish(run, within=11).outcome == "stalled"
    assert world.now >= 35.2


def test_each_call_has_its_own_tool_timeout(simulate):
    world = simulate([OPEN_CALL, do("delay", seconds=20.2), "tools"], tool_timeout=30)
    run = world.start(tools=TOOLS)
    first = world.expect("tool_call", run)["call"]
    world.advance(25)
    world.send("tool_result", run, call=first, content="ok")
    assert world.finish(run, within=26.2).outcome == "tool_timeout"
    assert world.now >= 50.2


@pytest.mark.parametrize("phase", [[], [TEXT], [OPEN_CALL]], ids=["waiting", "text", "paused"])
def test_a_dead_link_is_found_in_any_phase(simulate, transport, phase):
    world = simulate([*phase, "ignore_pings", "hang"])
    # Over HTTP/1.1 the next heartbeat stands in for the PING.
    latest = 26 if transport == "h2" else 31
    assert world.finish(world.start(tools=TOOLS), within=latest).outcome == "ping_timeout"
    assert world.now >= 25
    assert world.open_sockets == 0


@pytest.mark.parametrize(
    ("tail", "earliest", "latest"),
    [
        (["hang"], 1, 2),
        (["heartbeats"], 1, 2),
        ([every(0.6, "checkpoint", times=3), "hang"], 2.8, 3.8),
        ([every(0.6, do("kv_set", data="x"))], 5, 6),
    ],
    ids=["quiet", "heartbeats", "late checkpoints", "endless blobs"],
)
def test_the_grace_is_extended_only_by_state_and_only_so_far(simulate, tail, earliest, latest):
    world = simulate([TEXT, "turn_ended", *tail])
    events = world.finish(world.start(), within=latest)
    assert (events.outcome, events.notices) == ("completed", ["no_end_stream"])
    assert world.now >= earliest


def test_a_checkpoint_within_the_grace_is_kept(simulate):
    late = [do("delay", seconds=0.8), do("checkpoint", used_tokens=777), "hang"]
    world = simulate([TEXT, "turn_ended", *late])
    assert world.finish(world.start()).end["usage"]["context_tokens"] == 777


@pytest.mark.parametrize(
    "tail",
    [
        [do("delay", seconds=0.8), error("internal")],
        [do("end", hold=True), do("close", trailers={"grpc-status": "13"})],
    ],
    ids=["within the grace", "a trailer after the end-stream"],
)
def test_a_late_error_still_fails_the_run(simulate, tail):
    world = simulate([TEXT, "turn_ended", *tail])
    assert world.finish(world.start()).outcome == "upstream_error"


def test_the_run_timeout_ends_a_run_that_keeps_making_progress(simulate):
    world = simulate([every(3, TEXT)], run_timeout=20)
    assert world.finish(world.start(), within=21).outcome == "deadline_exceeded"
    assert world.now >= 20


def test_retries_back_off_and_honour_a_short_retry_after(simulate):
    world = simulate([error("unavailable", metadata={"retry-after": ["4"]})])
    assert world.finish(world.start(), within=9).notices == ["retrying"] * 2
    assert world.now >= 8


@pytest.mark.parametrize("before", [1, 15.5], ids=["listening", "with a PING due"])
def test_an_hour_of_sleep_is_not_held_against_the_service(simulate, before):
    world = simulate([TEXT, do("delay", seconds=3600 + before + 5), TEXT])
    run = world.start()
    world.advance(before)
    world.freeze(3600)
    assert world.finish(run).outcome == "completed"


def test_an_hour_of_sleep_is_not_held_against_the_host(simulate):
    world = simulate(["tools"])
    run = world.start(tools=TOOLS)
    call = world.expect("tool_call", run)["call"]
    world.freeze(3600)
    world.advance(2)
    world.send("tool_result", run, call=call, content="ok")
    assert world.finish(run).outcome == "completed"


def test_an_idle_connection_is_closed_in_the_end(simulate):
    world = simulate([TEXT])
    assert world.finish(world.start()).outcome == "completed"
    world.advance(700)
    assert (world.open_sockets, world.stats()["connections"]) == (0, 0)


def test_a_frame_that_is_still_arriving_is_not_quiet(simulate):
    slowly = do("split", size=4, delay=0.2)
    world = simulate([TEXT, "turn_ended", slowly, error("internal")])
    assert world.finish(world.start()).outcome == "upstream_error"
