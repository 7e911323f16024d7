"""PDFs and text files, in each API's form."""

import base64
import hashlib
import json

import pytest

from tests.support.api_talks import Chat, Messages, Responses
from tests.support.pdfs import pdf
from tests.support.serve_rig import calls, say

REPORT = pdf("Sales rose")
PDF = "application/pdf"


def attached(api, data, mime_type=PDF, name="report.pdf"):
    encoded = base64.b64encode(data).decode()
    file = {"filename": name, "file_data": f"data:{mime_type};base64,{encoded}"}
    if api is Messages:
        source = {"type": "base64", "media_type": mime_type, "data": encoded}
        return {"type": "document", "title": name, "source": source}
    return {"type": "file", "file": file} if api is Chat else {"type": "input_file", **file}


@pytest.mark.parametrize("place", ["newest", "older", "system"])
def test_a_pdf_arrives_whole(rig, api, place):
    talk = api(rig.server, [attached(api, REPORT)])
    if place == "older":
        talk.history.append({"role": "assistant", "content": "Read."})
    elif place == "system":
        talk.history[0]["role"] = "system"
    talk.user(marker := rig.script("handshake", say("OK"))).send()
    (document,) = rig.runs(marker)[0]["documents"]
    assert (document["name"], document["sha256"]) == (
        "report.pdf",
        hashlib.sha256(REPORT).hexdigest(),
    )


def test_a_pdf_in_a_result_reaches_the_run_that_waits_for_it(rig, api):
    talk = api(rig.server, marker := rig.script(calls("a"), say("{{results}}")))
    said = talk.loop(result=lambda _: [attached(api, REPORT)])[-1].text
    assert ("Sales rose" in said, len(rig.runs(marker))) == (True, 1)


def test_a_pdf_that_follows_a_result_is_not_lost(rig, api):
    talk = api(rig.server, rig.script(calls("a"), say("Without it")))
    talk.result(talk.send().calls[0], "Attached").user([attached(api, REPORT)])
    talk.user(marker := rig.script("handshake", say("OK"))).send()
    assert len(rig.runs(marker)[0]["documents"]) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_is_read_as_its_user_saved_it(rig, api, encoding):
    file = attached(api, "café".encode(encoding), "text/plain", "a.txt")
    said = api(rig.server, [file], ()).send().text
    assert said.endswith('<document name="a.txt">\ncafé\n</document>')


@pytest.mark.parametrize(
    ("data", "mime_type", "why"),
    [
        (b"Hello", PDF, "not a PDF"),
        (REPORT[:-40], PDF, "end is missing"),
        (b"caf\xe9", "text/plain", "0xe9"),
        (b"PK\x03\x04\0\0", "application/zip", "only text, images and PDFs"),
    ],
)
def test_a_malformed_file_is_named_or_later_leaves_a_note(rig, api, data, mime_type, why):
    talk = api(rig.server, [attached(api, data, mime_type)], ())
    field, _, problem = talk.raw().json["error"]["message"].partition(": ")
    assert field.endswith(("content[0].file.file_data", "[0].file_data", "[0].source.data"))
    assert why in problem
    talk.history.append({"role": "assistant", "content": "Hm."})
    later = talk.user(rig.script("handshake", say("{{history}}"))).raw()
    assert later.headers["x-caret-bridge-notices"].startswith("attachment_left_out")
    assert why in json.dumps(later.json)


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_damaged_pdf_that_a_tool_has_read_does_not_end_the_session(rig, api, is_inside):
    talk = api(rig.server, rig.script(calls("a"), say("{{results}} {{steers}}")))
    made, damaged = talk.send().calls[0], [attached(api, REPORT[:-40])]
    if is_inside:
        talk.result(made, damaged)
    else:
        talk.result(made, "PDF read successfully").user(damaged)
    reply = talk.raw()
    assert reply.headers["x-caret-bridge-notices"].startswith("attachment_left_out")
    assert "end is missing" in json.dumps(reply.json)


def test_a_file_by_its_url_or_id_is_refused(rig):
    for source in ({"file_url": "https://example.invalid/a.pdf"}, {"file_id": "file-1"}):
        error = Responses(rig.server, [{"type": "input_file", **source}]).raw().json["error"]
        assert (error["param"], "never opened" in error["message"]) == ("input[0].content[0]", True)
