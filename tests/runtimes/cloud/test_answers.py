"""JSON answers and PDFs on a hosted agent."""

import pytest

from tests.runtimes.cloud.kit import refusal, run, runs_of, start
from tests.support.pdfs import document, pdf
from tests.support.talk import assistant, stored, user

SCHEMA = {"type": "array"}


@pytest.fixture
def then(simulate_cloud):
    """A world that plays this for the later tries, whose prompts have no marker."""
    return lambda *script, **more: simulate_cloud({"cloud": {"script": list(script), **more}})


def test_a_bad_answer_is_corrected_on_the_same_agent(then, scripted):
    world, prompt = then({"text": "So: [1, 2]"}), scripted()
    events = run(world, prompt, output_schema=SCHEMA, conversation="c")
    assert (events.text, events.end["result"]["output"]) == ("[1,2]", [1, 2])
    assert stored(world) == [user(prompt), assistant("[1,2]")]
    once = run(world, "Next", conversation="c")
    assert events.end["usage"]["output_tokens"] == 2 * once.end["usage"]["output_tokens"]
    _, second, third = (one["body"]["prompt"]["text"] for one in runs_of(world.fake, events))
    assert ("no JSON" in second, third) == (True, "Next")


def test_three_bad_answers_fail(then):
    events = run(world := then({"text": "{}"}), output_schema=SCHEMA)
    assert (events.outcome, events.text, world.made) == ("invalid_output", "", (1, 3))
    assert "may go on" not in events.end["error"]["message"]


@pytest.mark.parametrize("outcome", ["cancelled", "deadline_exceeded"])
@pytest.mark.parametrize("delay", [0, 12])
def test_a_stop_reaches_the_later_try(then, scripted, outcome, delay):
    slow = [{"route": "follow_up", "delay": delay, "times": 1}] if delay else []
    world = then({"text": "[]"}, {"hold": True}, faults=slow)
    request = start(world, scripted(), output_schema=SCHEMA, timeout=10)
    world.advance(5)
    if outcome == "cancelled":
        world.send("cancel", request)
    world.expect("end", request)
    events = world.transcript(request)
    assert (events.outcome, events.text) == (outcome, "")
    assert [one["status"] for one in runs_of(world.fake, events)] == ["FINISHED", "CANCELLED"]


def test_a_refused_later_try_gives_its_own_reason(then, scripted):
    world = then(
        {"text": "[]"}, faults=[{"route": "follow_up", "reply": refusal(403, "forbidden")}]
    )
    events = run(world, scripted(), output_schema=SCHEMA)
    assert (events.outcome, events.text) == ("permission_denied", "")


def test_a_pdf_goes_as_its_text_or_is_refused(world):
    prompt = [document(pdf("Sales rose"))]
    events = run(world, prompt, conversation="c")
    assert events.notices == ["document_as_text"]
    assert "Sales rose" in runs_of(world.fake, events)[0]["body"]["prompt"]["text"]
    assert stored(world)[0] == user(prompt)
    refused = run(world, [document(pdf(""), "scan.pdf")])
    assert (refused.outcome, world.made) == ("invalid_request", (1, 1))
    assert "'scan.pdf' has no text" in refused.end["error"]["message"]
