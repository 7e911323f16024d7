"""Whatever happens to the stream, the answer comes whole and once."""

import itertools
import json

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.model.events import Text
from bridge.model.failure import FailureError
from bridge.runtimes.cloud.api import SharedApiState
from bridge.runtimes.cloud.objects import RunState
from bridge.runtimes.cloud.sse import Frame, FrameReader
from bridge.runtimes.cloud.translation import StreamTranslator
from tests.runtimes.cloud.kit import ANSWER, ENVIRONMENT, WHOLE, play, refusal, run, runs_of, start

TOOL = {"event": "tool_call", "data": {"callId": "a", "name": "shell", "status": "running"}}
HELD = [ANSWER[0], {"hold": True}, *ANSWER[1:]]
EXPIRED = refusal(410, "stream_expired")


def test_a_cut_at_any_frame_loses_and_repeats_nothing(host, scripted):
    play(host, "cloud-drops")
    script = [{"thinking": "Hm. "}, ANSWER[0], {"thinking": "So."}, *ANSWER[1:]]
    ways = itertools.cycle(["drop", "close", "error", "half_frame", "garbage"])
    for resume, after in itertools.product(["exact", "overlap", "restart", "refuse"], range(12)):
        cuts = [{"after": after, "by": next(ways)}]
        events = run(host, scripted(script=script, resume=resume, cuts=cuts))
        assert (events.outcome, events.text, events.thinking) == ("completed", WHOLE, "Hm. So.")


def test_a_long_run_that_replays_from_its_start_repeats_nothing(host, scripted):
    script = [{"text": "{{n}} ", "repeat": 6000}]
    events = run(host, scripted(script=script, resume="restart", cuts=[{"after": 11000}]))
    assert events.text == "".join(f"{n} " for n in range(6000))


def test_without_a_stream_the_run_is_polled(world, scripted):
    assert runs_of(world.fake, play(world, "cloud-stream-expired"))[0]["requests"]["stream"] == 2
    for reply in (EXPIRED, refusal(409, "stream_unavailable"), {"status": 200, "body": "<html>"}):
        request = start(world, scripted(script=HELD, faults=[{"route": "stream", "reply": reply}]))
        assert world.expect("notice", request)["code"] == "polling"
        world.release()
        events = world.finish(request)
        assert (events.outcome, events.text) == ("completed", WHOLE)


def test_a_silent_stream_is_opened_again(world, scripted):
    events = run(world, scripted(cuts=[{"after": 2, "by": "silence"}]))
    assert (events.outcome, events.text) == ("completed", WHOLE)


def test_a_quiet_run_stalls_unless_it_is_at_work(world, scripted):
    working = start(world, scripted(script=[TOOL, {"hold": True}]))
    agent = world.expect("started", working)["agent"]
    idle = run(world, scripted(script=HELD))
    assert (idle.outcome, idle.text, world.now) == ("stalled", "One, ", 180)
    assert "attach" in idle.end["error"]["message"]
    world.advance(180)
    assert runs_of(world.fake, agent)[0]["requests"]["stream"] > 4
    world.release()
    assert world.finish(working).outcome == "completed"


@pytest.mark.parametrize("resume", ["exact", "restart"])
def test_new_updates_are_progress_and_replayed_ones_are_not(world, scripted, resume):
    """A model that thinks in silence, or writes a long call, sends nothing but these."""
    tokens = {"event": "interaction_update", "data": {"type": "token-delta", "tokens": 9}}
    script = [ANSWER[0], tokens | {"delay": 50, "repeat": 8}, {"hold": True}]
    assert run(world, scripted(script=script, resume=resume)).outcome == "stalled"
    assert 400 + 180 <= world.now <= 400 + 180 + 60


def test_the_quiet_of_a_long_command_is_not_held_against_the_stream(world, scripted):
    done = {"event": "tool_call", "data": TOOL["data"] | {"status": "completed"}, "delay": 330}
    cuts = [{"after": 99}] * 5 + [{"after": 1}]
    events = run(world, scripted(script=[TOOL, done, *ANSWER], cuts=cuts))
    assert [event["status"] for event in events.of_type("activity")] == ["started", "completed"]
    assert (events.text, "polling" in events.notices) == (WHOLE, False)


def test_background_work_after_a_finished_status_is_awaited_at_the_usual_pace(world, scripted):
    waiting = {"status": 200, "body": {"status": "WAITING_FOR_BACKGROUND_WORK"}}
    request = start(
        world, scripted(withhold_result=True, faults=[{"route": "run", "reply": waiting}])
    )
    agent = world.expect("started", request)["agent"]
    world.advance(600)
    assert not world.transcript(request).of_type("end")
    assert runs_of(world.fake, agent)[0]["requests"]["run"] <= 12
    world.send("cancel", request)
    world.finish(request)


def test_a_short_outage_passes_and_a_long_one_fails_with_its_cause(world, scripted):
    faults = [{"route": route, "times": 2, "reply": {"status": 503}} for route in ("run", "stream")]
    assert run(world, scripted(faults=faults)).text == WHOLE
    request = start(world, scripted(script=HELD, cuts=[{"after": 2}]))
    world.expect("text", request)
    world.network = "refusing"
    end = world.finish(request, within=100).end
    assert end["error"]["code"] == "connect_failed"
    assert end["result"]["agent"].startswith("bc-")


def test_an_agent_that_is_deleted_in_mid_run_is_not_found(host, scripted):
    gone = refusal(404, "agent_not_found")
    faults = [{"route": route, "reply": gone} for route in ("run", "stream")]
    assert run(host, scripted(faults=faults)).outcome == "not_found"


async def test_polls_keep_one_pace_over_all_runs(autojump_clock):
    shared, times = SharedApiState(5), []

    async def poll():
        await shared.wait_to_poll()
        times.append(trio.current_time())

    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(poll)
    assert times == [0, 5, 10, 15]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.integers(0, 90)))
def test_frames_do_not_depend_on_how_the_bytes_are_cut(newline, cuts):
    text = (
        "\ufeffid: 1\nevent: a\ndata: sn\u00f8\n\n: note\nevent:b\ndata: x\ndata: y\n\nevent: cut\n"
    )
    data, reader = text.replace("\n", newline).encode(), FrameReader()
    pieces = [data[a:b] for a, b in itertools.pairwise([0, *sorted(cuts), len(data)])]
    frames = [frame for piece in pieces for frame in reader.feed(piece)]
    assert frames == [Frame("a", "sn\u00f8".encode(), "1"), Frame("b", b"x\ny", None)]


@pytest.mark.parametrize(
    ("stream", "frames"),
    [
        (b"event: a\nid: 1\n\nevent: b\ndata\n\n", [Frame("b", b"", None)]),
        (b"id: 1\nid: 2\0\nevent: a\ndata:  x\n\n", [Frame("a", b" x", "1")]),
        (b"event: a\ndata: x\n\xef\xbb\xbfdata: y\n\n", [Frame("a", b"x", None)]),
    ],
    ids=["no data is no event", "an id with NUL is ignored", "only a leading BOM is dropped"],
)
def test_the_corners_of_the_event_stream_format(stream, frames):
    assert list(FrameReader().feed(stream)) == frames


def test_an_endless_event_is_refused():
    reader = FrameReader()
    with pytest.raises(FailureError, match="larger than 32 MiB"):
        [list(reader.feed(b"x" * 2**20)) for _ in range(33)]


def said(translation, *texts):
    """None stands for a tool call. The frames have no ids."""
    frames = [
        Frame("assistant" if text else "tool_call", json.dumps({"text": text}).encode(), None)
        for text in texts
    ]
    return "".join(event.text or "" for frame in frames for event in translation.take(frame))


def test_events_without_ids_are_known_by_their_place():
    translation = StreamTranslator()
    assert said(translation, "a", "a") == "aa"
    assert translation.connect(from_start=False) is None
    assert said(translation, "a", "a", "a") == "a"


@pytest.mark.parametrize(
    ("streamed", "rest"),
    [
        ([], "the end"),
        (["the ", "end"], ""),
        (["First", None, "the e"], "nd"),
        (["First", None], "\n\nthe end"),
        (["First"], "\n\nthe end"),
        (["the end\n", None], ""),
    ],
)
def test_only_the_unseen_part_of_the_last_message_is_added(streamed, rest):
    translation = StreamTranslator()
    said(translation, *streamed)
    events = translation.rest_of(RunState("FINISHED", "the end"))
    assert "".join(event.text for event in events if isinstance(event, Text)) == rest
    assert translation.rest_of(RunState("ERROR", "the end")) == []


def test_the_recorded_answer_follows_a_stream_that_contradicts_it(world, scripted):
    result = {"event": "result", "data": {"status": "FINISHED", "text": "[2]"}}
    prompt = scripted(script=[{"text": "```json\n[1]\n```"}, result])
    events = run(world, prompt)
    assert (events.outcome, events.notices) == ("completed", ["answer_corrected"])
    assert events.text.endswith("```\n\n[2]")
    events = run(world, prompt, output_schema={"type": "array"})
    assert (events.text, events.notices) == ("[2]", [])


def test_a_corrected_text_is_not_stored_and_fails_a_pipe(fake, command, scripted):
    result = {"event": "result", "data": {"status": "FINISHED", "text": "Do not delete"}}
    ask = ("ask", "--cloud", "--conversation", "c", scripted(script=[{"text": "Do it"}, result]))
    done = command(fake, *ask, env=ENVIRONMENT)
    assert (done.returncode, done.stdout) == (1, b"Do it\n\nDo not delete\n")
    stored = command(fake, "conversations", "show", "c").stdout
    assert (b"Do it" in stored, b"Do not delete" in stored) == (False, True)


def test_a_stream_that_is_lost_between_two_messages_is_not_corrected():
    translation = StreamTranslator()
    said(translation, "First", None)
    assert translation.rest_of(RunState("FINISHED", "the end")) == [Text("\n\nthe end")]


_KEYS = st.sampled_from(["text", "status", "callId", "name", "args", "result", "error", "git"])
_JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "completed", "FINISHED", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(["assistant", "thinking", "tool_call", "status", "result", "new"]), _JSON)
def test_any_json_in_any_event_is_events_or_a_protocol_error(event, data):
    try:
        outcome = StreamTranslator().take(Frame(event, json.dumps(data).encode(), "1"))
    except FailureError as error:
        outcome = error.failure.code
    assert outcome == "protocol_error" or "\ud800" not in "".join(e.text or "" for e in outcome)


def test_the_streams_media_type_is_read_in_any_case(host, scripted):
    body = 'event: assistant\ndata: {"text":"Hi"}\n\nevent: result\ndata: {"status":"FINISHED"}\n\n'
    reply = {"status": 200, "headers": {"content-type": "Text/Event-Stream"}, "body": body}
    events = run(host, scripted(faults=[{"route": "stream", "reply": reply}]))
    assert (events.outcome, events.text, events.notices) == ("completed", "Hi", [])
