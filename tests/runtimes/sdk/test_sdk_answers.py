"""JSON answers and PDFs on the SDK runtime."""

import pytest

from tests.support.pdfs import document, pdf
from tests.support.sdk_rig import SdkRig
from tests.support.steps import TOOLS, do
from tests.support.talk import assistant, on, stored, user

SCHEMA = {"type": "array"}
FINISH = do("finish", usage={"input_tokens": 100, "output_tokens": 10})
# A correction has no marker, so it gets this scenario.
CORRECTED = on(
    "it holds no JSON", do("text", text="So: [1, 2]"), FINISH, otherwise=[do("text", text="{}")]
)


@pytest.fixture(scope="module")
def rig():
    with SdkRig(scenario=CORRECTED) as rig:
        yield rig


def test_a_bad_answer_is_corrected_on_the_same_agent_which_then_resumes(rig):
    prompt = rig.fake.marker([do("text", text="Two."), FINISH])
    run = rig.host.run(prompt, output_schema=SCHEMA, conversation="c")
    assert (run.text, run.end["result"]) == ("[1,2]", {"output": [1, 2]})
    assert run.end["usage"]["output_tokens"] == 20
    assert stored(rig.host) == (said := [user(prompt), assistant("[1,2]")])
    assert rig.host.run("Next", conversation="c", history=said).notices == []
    assert rig.fake.requests("Send")[-1]["message"] == {"text": "Next"}
    assert len({send["agentId"] for send in rig.fake.requests("Send")[-3:]}) == 1


def test_three_bad_answers_fail(rig):
    run = rig.host.run("List", output_schema=SCHEMA)
    assert (run.outcome, run.text, run.notices) == ("invalid_output", "", ["output_rejected"] * 2)
    rig.assert_nothing_left()


def test_a_pdf_goes_as_its_text_from_anywhere_or_is_refused(rig):
    old, new, read = ([document(pdf(text))] for text in ("Older", "Newer", "Result"))
    marker = {"type": "text", "text": rig.fake.marker(["tools", do("text", text="{{results}}")])}
    started = rig.host.start(
        prompt=[marker, *new], history=[user(old), assistant("Read.")], tools=TOOLS
    )
    run = rig.host.finish(started, lambda _: read)
    sent = rig.fake.requests("Send")[-1]["message"]["text"]
    assert ("Older" in sent, "Newer" in sent, "Result" in run.text) == (True, True, True)
    assert run.notices == ["document_as_text"] * 3
    refused = rig.host.run([document(pdf(""), "scan.pdf")])
    assert refused.outcome == "invalid_request"
    assert "'scan.pdf' has no text" in refused.end["error"]["message"]
