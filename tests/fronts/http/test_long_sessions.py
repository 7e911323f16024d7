"""A session keeps its checkpoint whatever happens beside it, and its branches stay apart."""

import copy
import itertools
import re
import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bridge.testing.report import digest
from tests.support.api_talks import Chat, Messages
from tests.support.calls import until
from tests.support.host import clean_environment
from tests.support.sdk_rig import FakeSdk
from tests.support.serve_process import Server
from tests.support.serve_rig import calls, say

PLAIN = ("handshake", say("OK"))
TITLE = {"x-caret-bridge-kind": "title"}
CLAUDE_CODE = {"user-agent": "claude-cli/2.1.358 (external, cli)"}
BTW = "<system-reminder>This is a side question from the user.</system-reminder>"


class SdkServer:
    """A server on the SDK runtime, with the methods and the records of a Rig."""

    def __init__(self, fake, server):
        self.fake, self.server = fake, server

    def script(self, *steps):
        return self.fake.marker([step for step in steps if step != "handshake"])

    def runs(self, marker):
        runs = (run for run in self.fake.report()["runs"] if f":{run['scenario']}]" in marker)
        return [
            run | {"from_checkpoint": run["resumed"], "roots": run["history"], "prepended": []}
            for run in runs
        ]

    def tidy(self):
        self.server.wait_idle()
        assert self.fake.report()["violations"] == []


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    home = tmp_path_factory.mktemp("sdk")
    with FakeSdk(home) as fake:
        environment = clean_environment(home, **fake.variables)
        server = Server(environment, *fake.flags, "--settle-time", 0.005)
        yield SdkServer(fake, server)
        assert server.close() == b""


def fork(talk, **headers):
    branch = copy.copy(talk)
    branch.history, branch.fields = copy.deepcopy((talk.history, talk.fields))
    branch.headers = talk.headers | headers
    return branch


def turn(rig, talk, words=""):
    """Plays one turn, and gives the fake's record of it."""
    marker = rig.script(*PLAIN)
    talk.user(f"{words} {marker}").send()
    (run,) = rig.runs(marker)
    return run


def begun(rig, api, **fields):
    talk = api(rig.server, "trunk", headers={"x-session-id": uuid.uuid4().hex}, **fields)
    return talk, turn(rig, talk)


def read_by(run):
    return str([run["roots"], run["prepended"], run["prompt"]])


def test_a_side_question_and_the_real_turn_both_resume(rig, api):
    talk, first = begun(rig, api)
    side, real = turn(rig, fork(talk), "by-the-way"), turn(rig, talk, "go-on")
    assert (side["from_checkpoint"], real["from_checkpoint"]) == (True, True)
    assert ("trunk" in read_by(real), "by-the-way" in read_by(real)) == (True, False)
    assert real["conversation_id"] == first["conversation_id"]


def test_two_branches_run_at_once_under_two_ids(rig):
    talk, _ = begun(rig, Chat)
    marker = rig.script("handshake", "hang")
    waiting = fork(talk).user(marker).open()
    until(lambda: rig.runs(marker))
    real, (side,) = turn(rig, talk), rig.runs(marker)
    waiting.close()
    assert (side["from_checkpoint"], real["from_checkpoint"], side["ended"]) == (True, True, None)
    assert side["conversation_id"] != real["conversation_id"]
    assert turn(rig, talk)["conversation_id"] == real["conversation_id"]


def test_a_side_question_in_the_middle_of_a_loop_resumes_and_knows_the_steps(rig, api):
    talk, first = begun(rig, api)
    marker = rig.script("handshake", calls("a"), calls("b"), say("Got {{results}}"))
    talk.result(talk.user(marker).send().calls[0], "first-result")
    side = fork(talk)
    talk.result(talk.send().calls[0], "B")
    asked = turn(rig, side)
    assert (asked["from_checkpoint"], "first-result" in read_by(asked)) == (True, True)
    assert talk.send().text == "Got first-result\nB"
    after = turn(rig, talk)
    assert (after["from_checkpoint"], after["conversation_id"]) == (True, first["conversation_id"])


def test_claude_codes_side_question_never_answers_the_paused_run(rig):
    marker = rig.script("handshake", calls("a"), say("Got {{results}}"))
    talk = Messages(rig.server, marker, headers=CLAUDE_CODE)
    call = talk.send().calls[0]
    assert fork(talk).result(call, "Missing").user(BTW + rig.script(*PLAIN)).send().text == "OK"
    assert talk.result(call, "A").send().text == "Got A"
    assert len(rig.runs(marker)) == 1


def test_on_sdk_one_branch_gets_the_agent_and_never_a_known_side_request(sdk):
    talk, _ = begun(sdk, Messages)
    talk.headers |= CLAUDE_CODE
    without_tools = fork(talk)
    del without_tools.fields["tools"]
    late = fork(talk)
    runs = [
        turn(sdk, fork(talk), BTW),
        turn(sdk, fork(talk, **TITLE)),
        turn(sdk, without_tools),
        turn(sdk, talk),
        turn(sdk, late),
        turn(sdk, talk),
    ]
    assert [run["from_checkpoint"] for run in runs] == [False, False, False, True, False, True]
    until(lambda: not {run["agent"] for run in runs[:2]} & {*sdk.fake.report()["stored_agents"]})


def test_on_sdk_results_with_a_remark_go_only_to_the_new_run(sdk):
    talk = Chat(sdk.server, first := sdk.script(calls("a"), say("Deaf")))
    talk.result(talk.send().calls[0], "the-result").user(remark := sdk.script(say("Heard")))
    assert talk.send().text == "Heard"
    assert "the-result" in read_by(sdk.runs(remark)[0])
    assert "the-result" not in str(sdk.runs(first)[0]["tool_results"])


def test_any_number_of_subagents_and_titles_leave_the_session_its_checkpoint(own_rig):
    rig = own_rig(scenario=list(PLAIN))
    talk = Messages(rig.server, "hi", system="Be the agent.")
    talk.send()
    # The very same messages, and then more chats than any bound by count would keep.
    Messages(rig.server, "hi", (), system="Write a title.").send()
    for number in range(140):
        assert Messages(rig.server, f"task {number}", system="Be a subagent.").raw().status == 200
    rig.fake.forget_runs()
    assert turn(rig, talk)["from_checkpoint"]


def billed(form, nonce, words):
    line = f"x-anthropic-billing-header: cc_version=2.1.358.a1b; cc_entrypoint=cli; cch={nonce};"
    blocks = [{"type": "text", "text": text} for text in (line, words)]
    return {"blocks": blocks, "lines": f"{line}\n{words}", "joined": line + words}[form]


@pytest.mark.parametrize(
    ("api", "form"), [(Messages, "blocks"), (Messages, "lines"), (Chat, "blocks"), (Chat, "joined")]
)
def test_a_nonce_costs_no_checkpoint_and_a_real_change_reaches_the_model(rig, api, form):
    talk, resumed = api(rig.server, uuid.uuid4().hex), []
    if api is Chat:
        talk.history.insert(0, {"role": "system"})
    for nonce, words in enumerate(["Be brief.", "Be brief.", "Be kind.", "Be kind."]):
        holder, key = (talk.history[0], "content") if api is Chat else (talk.fields, "system")
        holder[key] = billed(form, nonce, words)
        marker = rig.script("handshake", say("{{rules}}"))
        assert talk.user(marker).send().text.startswith(words)
        resumed.append(rig.runs(marker)[0]["from_checkpoint"])
    assert resumed == [False, True, False, True]


def test_a_loop_that_is_given_up_in_a_break_goes_on_from_the_last_checkpoint(own_rig):
    ask = {"do": "if", "prompt_contains": "work", "then": [calls("a")], "otherwise": [say("OK")]}
    scenario = ["handshake", ask]
    rig = own_rig("--tool-timeout", 0.3, "--blob-idle", 0.01, scenario=scenario)
    talk = Chat(rig.server, "trunk")
    talk.send()
    talk.result(talk.user("work").send().calls[0], "late-result")
    rig.server.wait_idle()
    assert talk.send().text == "OK"
    run = rig.fake.report()["runs"][-1]
    assert (run["from_checkpoint"], "trunk" in str(run["roots"])) == (True, True)
    assert "late-result" in str(run["prepended"])


def test_a_branch_that_rewrites_a_blob_leaves_the_others_theirs(rig):
    def store(data):
        return rig.script("handshake", {"do": "kv_set", "id": "note", "data": data}, say("OK"))

    talk = Chat(rig.server, store("trunk"))
    talk.send()
    (side := fork(talk).user(store("another"))).send()
    for branch, expected in [(talk, "trunk"), (side, "another")]:
        marker = rig.script({"do": "kv_get", "id": "note"}, say("OK"))
        branch.user(marker).send()
        assert rig.runs(marker)[0]["kv"][0]["sha256"] == digest(expected.encode())["sha256"]


def test_a_checkpoint_on_which_a_turn_broke_is_not_tried_again(rig):
    talk, _ = begun(rig, Chat)
    broken = rig.script("handshake", say("Half"), {"do": "error", "code": "internal"})
    assert fork(talk).user(broken).raw().status >= 500
    after = turn(rig, talk)
    assert (after["from_checkpoint"], "trunk" in read_by(after)) == (False, True)


MOVES = st.tuples(
    st.sampled_from(["ask", "pause", "hang", "title", "no tools", "other rules", "edit"]),
    st.integers(0, 20),
)


def words_in(value):
    return re.findall(r"word-\d+", str(value))


@pytest.mark.parametrize("runtime", ["rig", "sdk"])
@settings(
    max_examples=12,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(MOVES, min_size=3, max_size=9))
def test_a_turn_reads_all_of_its_own_branch_and_nothing_of_another(request, runtime, moves):
    """Each move branches from any earlier state. All answers are alike, and no prompts are."""
    rig = request.getfixturevalue(runtime)
    words = (f"word-{number}" for number in itertools.count())
    # Each with whether a checkpoint is sure to be among its turns.
    states = [(begun(rig, Messages)[0], True)]
    hanging, paused = [], []

    def check(talk, marker, must_resume):
        (run,) = rig.runs(marker)
        assert words_in(read_by(run)) == words_in(talk.history)
        assert run["from_checkpoint"] or not must_resume or runtime == "sdk"

    for move, pick in moves:
        parent, resumes = states[pick % len(states)]
        talk = fork(parent, **(TITLE if move == "title" else {}))
        steps = {"pause": [calls("a"), say("OK")], "hang": [say("OK"), "hang"]}
        marker = rig.script("handshake", *steps.get(move, [say("OK")]))
        if move == "no tools":
            talk.fields.pop("tools", None)
        elif move == "other rules":
            talk.fields["system"], resumes = f"Rule {pick}.", False
        elif move == "edit":
            asked = [one for one in talk.history if isinstance(one["content"], str)]
            edited = asked[pick % len(asked)]
            edited["content"], resumes = next(words), False
        elif move == "pause":
            talk.fields["tools"] = states[0][0].fields["tools"]
        talk.user(f"{next(words)} {marker}")
        if move == "hang":
            hanging.append(talk.open(stream=True))
            assert hanging[-1].getresponse().status == 200
            check(talk, marker, resumes)
            continue
        before = fork(talk)
        answer = talk.send()
        check(before, marker, resumes)
        if move == "pause":
            paused.append((talk, answer.calls[0]))
            states.append((before, resumes))
        elif move != "title":
            states.append((talk, True))
    for talk, call in paused:
        assert talk.result(call, next(words)).send().text == "OK"
        before, marker = fork(talk), rig.script(*PLAIN)
        talk.user(marker).send()
        check(before, marker, must_resume=True)
    for connection in hanging:
        connection.close()
    rig.tidy()


def test_more_tools_than_the_service_is_reported_to_take_get_a_notice(own_rig):
    rig = own_rig(scenario={"service": {"max_tool_bytes": 200_000}, "steps": [say("OK")]})
    for size, notices in [(100_000, None), (140_000, "too_many_tools")]:
        answer = Chat(rig.server, "hi", {"lookup": {"description": "x" * size}}).raw(stream=True)
        assert (answer.status, answer.headers["x-caret-bridge-notices"]) == (200, notices)
