"""Renaming conversations, and finding them by their words."""

from tests.support.talk import MEMORY, answer, assistant, call, image, result, turn, user


def found(host, query=None, **fields):
    fields |= {} if query is None else {"query": query}
    listed = answer(host, "conversation_list", **fields)["conversations"]
    return [one["conversation"] for one in listed]


def test_words_are_found_in_any_script_and_nothing_else_is(backend, reuse, tmp_path):
    host, picture = reuse(backend(MEMORY)), image(300)
    history = [
        user([{"type": "text", "text": "Straße ПРИВЕТ İzmir 東京都に行く"}, picture]),
        assistant("C++ at 100%", call("call-id", keyname=["needle", 8080])),
        result("call-id", "haystack"),
    ]
    turn(host, "first", "a", history=history, workspace=str(tmp_path))
    turn(host, "first and only", "b")
    for query in ("STRASSE", "привет", "izmir", "京", "京都", "c++", "%", "needle haystack first"):
        assert found(host, query) == ["a"], query
    assert found(host, "8080") == ["a"]
    for query in (
        "role",
        "keyname",
        picture["data"][:8],
        "f_rst",
        "fir*",
        '"',
        "only OR c++",
        "\0",
    ):
        assert found(host, query) == [], query
    assert found(host, "first") == found(host, " ") == found(host, limit=10**30) == ["b", "a"]
    assert found(host, "first", limit=1) == ["b"]
    assert found(host, "first", workspace=f"{tmp_path}/", limit=1) == ["a"]
    many = " ".join(map(str, range(65)))
    assert host.request("conversation_list", query=many).outcome == "invalid_request"


def test_a_title_stays_and_is_found_in_place_of_the_old_one(backend, reuse, tmp_path):
    host = reuse(backend(MEMORY))
    turn(host, "hello")
    turn(host, "hello", "later")
    for title in ("Draft", " Trip to\nRome "):
        renamed = answer(host, "conversation_rename", conversation="c", title=title)
    assert (renamed["title"], found(host)) == ("Trip to Rome", ["later", "c"])
    assert turn(host, "more").notices == []
    answer(host, "conversation_export", conversation="c", path=str(path := tmp_path / "c.json"))
    answer(host, "conversation_delete", conversation="c")
    assert found(host, "rome") == []
    assert answer(host, "conversation_import", path=str(path))["title"] == "Trip to Rome"
    assert (found(host, "rome more"), found(host, "draft")) == (["c"], [])
    for name, title, code in (("x", "T", "not_found"), ("c", "T" * 1025, "invalid_request")):
        assert host.request("conversation_rename", conversation=name, title=title).outcome == code
