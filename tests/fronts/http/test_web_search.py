"""A hosted web search is the service's own, in each API's shape."""

import json

import pytest

from tests.fronts.http.test_published_types import EVENTS, WHOLE, check
from tests.support.api_talks import Chat, Messages, Responses
from tests.support.calls import query
from tests.support.serve_rig import calls, say

PAGE = {"title": "Trio", "url": "https://trio.test/", "chunk": "Friendly."}
FOUND = {"success": {"references": [PAGE]}}
TOOL = {
    Messages: {"type": "web_search_20250305", "name": "web_search"},
    Responses: {"type": "web_search"},
}


def search(term="trio", result=FOUND):
    def update(kind, **more):
        shown = {
            "call_id": term,
            "tool_call": {"web_search": {"args": {"search_term": term}, **more}},
        }
        return {"do": "message", "json": {"interaction_update": {f"tool_call_{kind}": shown}}}

    asked = query("web_search", search_term=term)
    return update("started"), asked, update("completed", **({"result": result} if result else {}))


def searching(rig, api, prompt, tools=(), **options):
    talk = api(rig.server, prompt, tools)
    if api is Chat:
        talk.fields["web_search_options"] = options
    else:
        talk.fields["tools"] = [*talk.fields.get("tools", ()), TOOL[api] | options]
    return talk


def approved(run):
    return ["approved" in json.dumps(asked["answer"]) for asked in run["queries"]]


@pytest.mark.parametrize("stream", [False, True])
def test_the_pages_that_the_service_found_come_in_the_apis_shape(rig, api, stream):
    marker = rig.script(*search(), say("See https://trio.test/"))
    talk = searching(rig, api, marker)
    raw = talk.raw(stream=stream)
    shown = [event for event in raw.events if event.get("type") != "ping"]
    check(EVENTS[api], *shown) if stream else check(WHOLE[api], raw.json)
    assert talk.send(stream).text == "See https://trio.test/"
    assert approved(rig.runs(marker)[0]) == [True]
    if api is Chat:
        page = talk.history[1]["annotations"][0]["url_citation"]
        assert (page["start_index"], page["end_index"]) == (4, 22)
    elif api is Responses:
        (page,) = talk.history[1]["results"]
        assert (talk.history[1]["action"]["query"], page["snippet"]) == ("trio", "Friendly.")
    else:
        use, result, _ = talk.history[1]["content"]
        assert (use["input"], result["tool_use_id"]) == ({"query": "trio"}, use["id"])
        (page,) = result["content"]
    assert (page["title"], page["url"]) == (PAGE["title"], PAGE["url"])


@pytest.mark.parametrize("api", [Responses, Messages])
def test_a_search_breaks_neither_the_run_nor_the_checkpoint_and_survives_a_rebuild(rig, api):
    marker = rig.script(*search(), calls("a"), *search("more"), say("Done."))
    talk = searching(rig, api, marker, ("lookup",))
    talk.loop()
    assert len(rig.runs(marker)) == 1
    talk.user(later := rig.script("handshake", say("OK"))).send()
    assert not rig.runs(later)[0]["prepended"]
    talk.history[0]["content"] = "Edited"
    assert "Friendly." in talk.user(rig.script("handshake", say("{{history}}"))).send().text


@pytest.mark.parametrize(
    ("api", "prompt", "choice"),
    [
        (Chat, "", None),
        (Responses, "", {"type": "web_search_preview"}),
        (Responses, "", "required"),
        (Messages, "", {"type": "tool", "name": "web_search"}),
        (Messages, "Perform a web search for the query: ", None),
    ],
)
def test_the_models_own_words_never_pass_for_a_required_search(rig, api, prompt, choice):
    marker = rig.script(say("From memory"))
    answer = searching(rig, api, prompt + marker).raw(tool_choice=choice, stream=True)
    assert ("From memory" in answer.text, "web search is required" in answer.text) == (False, True)
    assert len(rig.runs(marker)) == 3


def test_a_search_that_fails_is_shown_and_fails_a_request_that_required_it(rig):
    marker = rig.script(*search(result={"error": {"reason": "Down"}}), say("From memory"))
    assert searching(rig, Responses, marker).raw().json["output"][0]["status"] == "failed"
    talk = searching(rig, Messages, marker)
    assert talk.raw().json["content"][1]["content"]["error_code"] == "unavailable"
    refused = talk.raw(tool_choice={"type": "any"})
    assert (refused.status, "search failed" in refused.text) == (502, True)


def test_max_uses_is_kept_and_the_location_is_told(rig):
    marker = rig.script("handshake", *search(), *search("more", result=None), say("OK"))
    place = {"type": "approximate", "city": "Oslo"}
    answer = searching(rig, Messages, marker, max_uses=1, user_location=place).raw().json
    assert answer["content"][3]["content"]["error_code"] == "max_uses_exceeded"
    assert answer["usage"]["server_tool_use"]["web_search_requests"] == 1
    (run,) = rig.runs(marker)
    assert (approved(run), "Oslo" in run["rules"][0]) == ([True, False], True)


def test_only_the_search_is_allowed_and_only_where_it_is_offered(rig):
    steps = query("web_search", search_term="a"), query("web_fetch", url=["https://a.test"])
    talk = searching(rig, Responses, marker := rig.script(*steps, say("OK")))
    for changes in ({}, {"tool_choice": "none"}, {"tools": []}):
        assert talk.raw(**changes).status == 200
    assert list(map(approved, rig.runs(marker))) == [[True, False], [False] * 2, [False] * 2]


@pytest.mark.parametrize(
    ("api", "options", "named"),
    [
        (Messages, {"blocked_domains": ["a.test"]}, "blocked_domains"),
        (Responses, {"filters": {"allowed_domains": ["a.test"]}}, "filters.allowed_domains"),
        (Responses, {"external_web_access": False}, "external_web_access"),
    ],
)
def test_a_limit_that_the_search_cannot_keep_is_refused(rig, api, options, named):
    refused = searching(rig, api, "hi", **options).raw()
    assert refused.json["error"]["message"].startswith(f"tools[0].{named}: ")
