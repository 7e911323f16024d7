"""What may wait to save a wake-up, what may not, and that nothing wakes an idle bridge."""

import itertools
import math

import pytest
import trio

from tests.support.steps import BROKEN_HTTP, OPEN_CALL, TOOLS, do, envelope, error

GAP = 0.002
PAUSE = do("delay", seconds=GAP)
HANG = do("hang")


@pytest.fixture
def transport():
    return "h2"


def text(words):
    return do("text", text=words)


def paced(*steps):
    """The steps, each a GAP after the one before. The first is at GAP."""
    return [one for step in steps for one in (PAUSE, step)]


def arrivals(world, **run):
    """The run's events of the next second, each with the time that it took to reach the host."""
    seen, began = [], world.now

    def note():
        seen.extend((trio.current_time() - began, event) for event in world.events[len(seen) :])
        return False

    world.start(**run)
    world._order(lambda: world._pass_time(note, 1))
    world.send("cancel", world.events[0]["id"])
    return [(at, event) for at, event in seen if event["type"] != "started"]


@pytest.mark.parametrize("gap", [0.001, 0.005, 0.012, 0.018, 0.019, 0.03])
def test_text_waits_for_20_ms_at_most_and_the_first_not_at_all(simulate, gap):
    letters = "abcdefghijklmnopqrstuvwxyz"
    steps = [[text(letter), do("tokens"), do("delay", seconds=gap)] for letter in letters]
    seen = arrivals(simulate([*itertools.chain(*steps), HANG]))
    assert "".join(event["text"] for _, event in seen) == letters
    waits = [at - gap * letters.index(one) for at, event in seen for one in event["text"]]
    assert waits[0] == 0
    assert max(waits) <= (0.02 if gap < 0.02 else 1e-9)
    assert len(seen) <= 2 + len(letters) / max(1, 0.018 // gap)


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        ([OPEN_CALL, HANG], "tool_call"),
        ([do("thinking", text="Hmm"), HANG], "thinking"),
        ([do("turn_ended"), do("end")], "end"),
        ([error("internal")], "end"),
        ([do("close")], "end"),
        ([do("reset")], "end"),
        ([do("drop")], "end"),
        ([BROKEN_HTTP, HANG], "end"),
        ([envelope(b"\xff\xff\xff\xff"), HANG], "end"),
    ],
)
def test_all_else_goes_at_once_after_the_text_that_waited(simulate, last, kind):
    world = simulate([*paced(*map(text, "abcd")), PAUSE, *last])
    *texts, (at, event) = arrivals(world, tools=TOOLS)
    assert (at, event["type"]) == (pytest.approx(5 * GAP), kind)
    assert [event["text"] for _, event in texts] == ["a", "bcd"]


@pytest.mark.parametrize(
    "thoughts",
    [
        [do("thinking", text=one) for one in "abc"],
        [text("<think>"), *map(text, "ab"), text("</think>")],
    ],
)
def test_the_first_token_after_thinking_does_not_wait(simulate, thoughts):
    at, event = arrivals(simulate([*paced(*thoughts, text("Yes")), HANG]))[-1]
    assert (at, event["text"]) == (pytest.approx((len(thoughts) + 1) * GAP), "Yes")


def test_the_rest_of_a_message_is_not_taken_for_text_that_may_wait(simulate):
    like_text = "\0\0\0\0\7\n\5\n\3\n\1x"
    start_of_thinking = do("envelope", text='\n\x10"\x0e\n\x0c', length=18)
    steps = paced(text("a"), start_of_thinking, do("raw", text=like_text))
    at, event = arrivals(simulate([*steps, HANG]))[-1]
    assert (at, event["type"], event["text"]) == (pytest.approx(3 * GAP), "thinking", like_text)


class Steps(trio.abc.Instrument):
    def __init__(self):
        self.names = []

    def before_task_step(self, task):
        if not task.name.startswith(("tests.", "bridge.testing.")):
            self.names.append(task.name)


def test_an_idle_bridge_does_not_wake(simulate):
    world, steps, deadlines = simulate([text("Hi"), do("turn_ended")]), Steps(), []
    assert world.finish(world.start(conversation="kept")).end["saved"]
    world.advance(1)
    world.call(lambda: trio.lowlevel.add_instrument(steps))
    world.advance(240)
    assert steps.names == []

    # Once the idle connection is closed and the blobs are dropped, no timer is left.
    world.advance(2 * world.settings.blob_idle + 600)
    world.call(lambda: deadlines.append(trio.lowlevel.current_statistics()))
    assert (world.open_sockets, deadlines[0].seconds_to_next_deadline) == (0, math.inf)
