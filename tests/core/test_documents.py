"""A PDF reaches the model from wherever it is given, or is refused by name."""

import hashlib

import pytest

from bridge.model.quirks import DISPUTES
from tests.support.pdfs import document, pdf
from tests.support.simulation import Simulation
from tests.support.steps import TOOLS, do
from tests.support.talk import MEMORY, assistant, call, notice, result, user

REPORT = pdf("Sales rose by 12 percent", "")
WHOLE = {
    "name": "report.pdf",
    "mime_type": "application/pdf",
    "size": len(REPORT),
    "sha256": hashlib.sha256(REPORT).hexdigest(),
}
ECHO_RESULT = ["handshake", "tools", do("text", text="{{results}}")]


def request(world, kind="run", **fields):
    return world.finish(world.start(kind, **fields))


@pytest.mark.parametrize("quirk", DISPUTES["history"])
def test_a_pdf_arrives_whole_from_any_message(tmp_path, quirk):
    (file := tmp_path / "report.pdf").write_bytes(REPORT)
    by_path = [{"type": "document", "path": str(file)}]
    with Simulation(MEMORY, quirk=(quirk,)) as world:
        for fields in (
            {"prompt": [document(REPORT)]},
            {"prompt": by_path},
            {"history": [user(by_path), assistant("Read.")]},
            {
                "prompt": None,
                "history": [user("Go"), assistant(None, call("a")), result("a", by_path)],
            },
        ):
            assert request(world, **fields).notices == []
            assert world.records[-1]["documents"] == [WHOLE]
        world.assert_nothing_left()


def test_it_is_stored_exported_and_told_from_another(tmp_path):
    said, file = [user([document(REPORT)]), assistant("Yes.")], str(tmp_path / "export.json")
    with Simulation(MEMORY) as world:
        request(world, prompt=said[0]["content"], conversation="c")
        request(world, "conversation_export", conversation="c", path=file)
        request(world, "conversation_import", conversation="d", path=file)
        assert (
            request(world, "conversation_get", conversation="d").end["result"]["messages"] == said
        )
        assert request(world, conversation="c", history=said).notices == []
        assert world.records[-1]["from_checkpoint"]
        assert request(world, conversation="d", system="New.").notices == ["history_rebuilt"]
        assert world.records[-1]["documents"] == [WHOLE]
        other = [user([document(pdf("Sales fell"))]), *said[1:], user("s5"), assistant("Yes.")]
        assert request(world, conversation="c", history=other).notices == ["history_rebuilt"]


def test_a_tool_result_gives_its_text_and_is_stored_whole():
    with Simulation(ECHO_RESULT) as world:
        started = world.start(tools=TOOLS, conversation="c")
        run = world.finish(started, on_call=lambda _: [document(REPORT)])
        assert "[Page 1]\nSales rose by 12 percent" in run.text
        assert notice(run, "document_as_text").endswith("These pages have no text: 2.")
        kept = request(world, "conversation_get", conversation="c").end["result"]["messages"]
        assert kept[2]["content"] == [document(REPORT)]


@pytest.mark.parametrize(
    ("part", "why"),
    [
        (document(pdf("")), "'report.pdf' has no text"),
        (document(pdf("Hidden", password="x")), "'report.pdf' is encrypted"),
        (document(b"%PDF-1.7 nothing %%EOF"), "'report.pdf' is damaged"),
        ({"type": "document", "path": "absent.pdf"}, "'absent.pdf' cannot be read"),
    ],
    ids=range(4),
)
def test_a_result_without_text_fails_the_call_by_name(part, why):
    with Simulation(ECHO_RESULT) as world:
        run = world.finish(world.start(tools=TOOLS), on_call=lambda _: [part])
        assert why in notice(run, "unreadable_document")
        [sent] = world.records[0]["tool_results"]
        assert (sent["is_error"], why in sent["text"]) == (True, True)


def test_a_model_that_cannot_see_gets_the_text():
    blind = MEMORY | {"catalogue": {"models": [{"name": "blind", "images": False}]}}
    with Simulation(blind) as world:
        run = request(world, model="blind", prompt=[document(REPORT)])
        assert run.notices == ["document_as_text"]
        assert "Sales rose" in world.records[0]["prompt"]


@pytest.mark.parametrize(
    ("part", "why"),
    [
        (document(b"Hello"), "prompt[0]: the document's data is not a PDF"),
        (document(REPORT[:300]), "whose end is missing"),
        (document(REPORT) | {"mime_type": "application/zip"}, "mime_type must be"),
        (document(REPORT) | {"data": "!"}, "prompt[0].data: not valid base64"),
        ({"type": "document", "path": __file__}, "is not a PDF"),
    ],
    ids=range(5),
)
def test_a_malformed_one_is_an_invalid_request(part, why):
    with Simulation() as world:
        run = request(world, prompt=[part])
        assert (run.outcome, world.records) == ("invalid_request", [])
        assert why in run.end["error"]["message"]


def test_ask_attaches_a_pdf_and_a_text_file(backend, command, tmp_path):
    fake = backend(MEMORY)
    (report := tmp_path / "report.pdf").write_bytes(REPORT)
    (notes := tmp_path / "notes.txt").write_text("Café", encoding="utf-16")
    assert command(fake, "ask", "--file", report, "--file", notes).returncode == 0
    [run] = fake.report()["runs"]
    assert run["documents"] == [WHOLE]
    assert f'<file path="{notes}">\nCafé\n</file>' in run["prompt"]
    notes.write_bytes(b"PK\3\4\0")
    refused = command(fake, "ask", "--file", notes)
    assert (refused.returncode, b"neither a PDF nor text" in refused.stderr) == (2, True)
