"""Going back to a turn, and compacting, on both runtimes of this machine."""

from contextlib import ExitStack
from pathlib import Path

import pytest
import trio

from bridge.cli.wiring import open_bridge
from bridge.core.job import follow
from bridge.model.content import TextPart
from bridge.model.endpoint import Endpoint
from bridge.model.events import Notice, Started, Text
from bridge.model.requests import PlacedRun
from bridge.model.settings import Settings
from tests.support.host import NOWHERE, Host, clean_environment
from tests.support.sdk_rig import FakeSdk
from tests.support.sdk_runs import fresh_name
from tests.support.steps import do
from tests.support.talk import answer, stored, turn, user
from tests.support.threaded_backend import ThreadedBackend


def when(word, then, otherwise):
    return [do("if", prompt_contains=word, then=then, otherwise=otherwise)]


def say(text):
    return [do("text", text=text)]


FULL = [
    do(
        "error",
        code="resource_exhausted",
        title="Conversation too long",
        detail="The request exceeds the model's context window.",
    )
]
# The window holds ALPHA or OMEGA, and never both.
SUMMARY = when("ALPHA", when("OMEGA", FULL, say("first")), when("OMEGA", say("last"), say("gist")))
SUMMARY = when("BLANK", say(" "), when("STUCK", FULL, SUMMARY))
SUMMARY = when("SHORT", [*say("The user wa"), "end"], SUMMARY)
TALK = when("recall", say("{{history}}"), say("Yes."))
TALK = when("crowded", [do("if", from_checkpoint=True, then=FULL, otherwise=TALK)], TALK)
TALK = when("fail", say("Half") + FULL, when("huge", FULL, TALK))
STEPS = ["handshake", *when("Write a summary", SUMMARY, TALK)]


class Place:
    """A bridge with a mirror, on one runtime."""

    def __init__(self, stack, home, runtime):
        self.state, self.mirror, self.runtime = home / "state", home / "mirror", runtime
        self.mirror.mkdir()
        self.url = stack.enter_context(ThreadedBackend(STEPS)).url
        self.sdk = stack.enter_context(FakeSdk(home, {"steps": STEPS}))
        key = {"CURSOR_API_KEY": self.sdk.variables["CURSOR_API_KEY"]} if runtime == "sdk" else {}
        self.environment = clean_environment(home, CARET_BRIDGE_ENDPOINT=self.url, **key)
        self.host = self.start(stack, self.state)

    def start(self, stack, state):
        flags = ["--state-dir", str(state), "--mirror", str(self.mirror)]
        host = Host([*flags, *(self.sdk.flags if self.runtime == "sdk" else ())], self.environment)
        stack.callback(host.close)
        return host

    def on_disk(self, word):
        files = (one for top in (self.state, self.mirror) for one in top.rglob("*"))
        return [one.name for one in files if one.is_file() and word in one.read_bytes().lower()]

    def ask(self, name, prompt):
        """Return the events of a run that compacts by itself."""

        async def main():
            settings = Settings(
                state_dir=self.state,
                endpoint=Endpoint.parse(self.url),
                cloud_endpoint=Endpoint.parse(NOWHERE),
                runtime=self.runtime,
                sdk_bridge=Path(self.sdk.launcher),
            )
            async with open_bridge(settings, self.environment) as bridge:
                run = PlacedRun(prompt=(TextPart(prompt),), conversation=name, compacts=True)
                await follow(bridge.start(run), events.extend)

        events = []
        trio.run(main)
        return events


@pytest.fixture(scope="module", params=["local", "sdk"])
def place(request, tmp_path_factory):
    with ExitStack() as stack:
        yield Place(stack, tmp_path_factory.mktemp("history"), request.param)


def talk(host, *prompts):
    name = fresh_name()
    for prompt in prompts:
        turn(host, prompt, name)
    return name


def found(host, query):
    listed = answer(host, "conversation_list", query=query)["conversations"]
    return [one["conversation"] for one in listed]


def test_a_turn_is_replaced_and_neither_the_model_nor_the_disk_keeps_the_later_ones(place):
    name = talk(host := place.host, "apple", "quince", "medlar")
    assert place.on_disk(b"quince")
    run = turn(host, "recall", name, after_turn=1)
    assert (run.end["turn"], "apple" in run.text, "quince" in run.text) == (2, True, False)
    assert run.notices == ([] if place.runtime == "local" else ["history_rebuilt"])
    assert [one["content"] for one in stored(host, name)] == ["apple", "Yes.", "recall", run.text]
    assert (found(host, "quince"), found(host, "apple recall")) == ([], [name])
    assert place.on_disk(b"quince") == place.on_disk(b"medlar") == []
    later = turn(host, "recall", name)
    assert (later.notices, "apple" in later.text, "medlar" in later.text) == ([], True, False)


def test_a_bad_number_or_a_failed_turn_replaces_nothing(place):
    name = talk(host := place.host, "one", "two")
    before = answer(host, "conversation_get", conversation=name)
    for number, preempt in ((3, False), (10**30, True), (-1, False)):
        run = host.run("x", conversation=name, after_turn=number, preempt=preempt)
        assert run.outcome == "invalid_request"
    run = host.run("fail", conversation=name, after_turn=0)
    assert (run.text, run.end["saved"], "turn" in run.end) == ("Half", False, False)
    assert answer(host, "conversation_get", conversation=name) == before
    assert "two" in turn(host, "recall", name, after_turn=2).text


def test_a_new_first_turn_gives_the_title_unless_that_was_chosen(place):
    name = talk(host := place.host, "one")
    turn(host, "other", name, after_turn=0)
    assert answer(host, "conversation_get", conversation=name)["title"] == "other"
    answer(host, "conversation_rename", conversation=name, title="Mine")
    turn(host, "third", name, after_turn=0)
    assert answer(host, "conversation_get", conversation=name)["title"] == "Mine"


def test_a_summary_stands_in_everywhere_until_a_run_goes_back_before_it(place, tmp_path):
    name = talk(host := place.host, "apple", "pear")
    before = stored(host, name)
    assert answer(host, "conversation_compact", conversation=name)["message_count"] == 4
    assert stored(host, name) == before
    run = turn(host, "recall", name)
    assert (run.notices, "gist" in run.text, "apple" in run.text) == ([], True, False)
    answer(host, "conversation_export", conversation=name, path=str(path := tmp_path / "c.json"))
    answer(host, "conversation_import", path=str(path), conversation=(copy := fresh_name()))
    with ExitStack() as stack:
        elsewhere = place.start(stack, tmp_path / "state")
        for one, which in ((host, copy), (elsewhere, name)):
            run = turn(one, "recall", which, system="New", after_turn=2)
            assert ("gist" in run.text, "apple" in run.text) == (True, False)
    run = turn(host, "recall", copy, after_turn=1)
    assert ("gist" in run.text, "apple" in run.text) == (False, True)
    assert "gist" not in turn(host, "recall", copy, system="Newer").text


def test_what_does_not_fit_is_summarised_in_parts(place):
    turn(place.host, "hi", name := fresh_name(), history=[user(f"ALPHA {'and ' * 2000} OMEGA")])
    answer(place.host, "conversation_compact", conversation=name)
    text = turn(place.host, "recall", name).text
    assert (text.count("first"), text.count("last"), "ALPHA" in text) == (1, 1, False)


@pytest.mark.parametrize(
    ("word", "code"), [("BLANK", "upstream_error"), ("STUCK", "context_overflow")]
)
def test_a_failed_summary_changes_nothing(place, word, code):
    name = talk(host := place.host, word)
    before = answer(host, "conversation_get", conversation=name)
    assert host.request("conversation_compact", conversation=name).outcome == code
    assert answer(host, "conversation_get", conversation=name) == before
    assert host.request("conversation_compact", conversation="none").outcome == "not_found"


def test_a_summary_that_may_be_cut_is_not_taken(place):
    name = talk(host := place.host, "SHORT")
    assert host.request("conversation_compact", conversation=name).end["status"] == "failed"
    assert "SHORT" in turn(host, "recall", name, system="New").text


def test_a_summary_goes_to_the_other_runtime(place):
    if place.runtime == "local":
        pytest.skip("that bridge has no SDK Bridge")
    name = talk(host := place.host, "apple")
    for runtime in ("local", "sdk"):
        answer(host, "conversation_compact", conversation=name)
        text = turn(host, "recall", name, runtime=runtime).text
        assert ("gist" in text, "apple" in text) == (True, False)


def test_an_overflow_is_cured_once_and_only_before_any_output(place):
    def shown(prompt):
        *events, end = place.ask(name, prompt)
        assert sum(isinstance(one, Started) for one in events) == 1
        notices = [one.code for one in events if isinstance(one, Notice)]
        text = "".join(one.text for one in events if isinstance(one, Text))
        return notices.count("compacting"), text, end.error and end.error.code

    name = talk(place.host, "apple")
    count, text, error = shown("crowded recall")
    assert (count, "gist" in text, "apple" in text, error) == (1, True, False, None)
    assert shown("huge") == (1, "", "context_overflow")
    assert shown("fail") == (0, "Half", "context_overflow")
    asked = [one["content"] for one in stored(place.host, name)[::2]]
    assert asked == ["apple", "crowded recall", "fail"]
    text = turn(place.host, "recall", name).text
    assert ("crowded" in text, "apple" in text) == (True, False)
