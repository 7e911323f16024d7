"""A day's work in each real client, which `caret-bridge launch` starts."""

import json
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.outside.clients import Launched, batch, tool, turns, with_tools
from tests.support.calls import lay_out, until
from tests.support.namespace import loopback_only
from tests.support.serve_rig import say

pytestmark = [pytest.mark.outside, pytest.mark.timeout(480)]

FILES = {"a.txt": "alpha\n", "b.txt": "beta\n"}
SUM = "echo $((6 * 7))"
DELEGATED = {"description": "Look", "prompt": "SUB-JOB"}
# Codex's subagent answers in a message of its own, once its log has the end of its turn.
AWAIT_IT = "until grep -rqs 'type.:.task_complete' ~/.codex/sessions; do sleep 0.1; done; sleep 3"
SHELLS = {
    "claude": lambda command: tool("Bash", command=command),
    "codex": lambda command: tool("exec_command", cmd=command, yield_time_ms=30_000),
    "opencode": lambda command: tool("bash", command=command),
}
# For each client: the two reads, the edit, and the calls that use a subagent.
WORK = {
    "claude": (
        [tool("Read", file_path=name) for name in FILES],
        tool("Edit", file_path="a.txt", old_string="alpha", new_string="omega"),
        [tool("Agent", **DELEGATED, subagent_type="general-purpose", run_in_background=False)],
    ),
    "codex": (
        [SHELLS["codex"](f"cat {name}") for name in FILES],
        SHELLS["codex"]("sed -i s/alpha/omega/ a.txt"),
        [tool("multi_agent_v1__spawn_agent", message="SUB-JOB"), SHELLS["codex"](AWAIT_IT)],
    ),
    "opencode": (
        [tool("read", filePath=name) for name in FILES],
        tool("edit", filePath="a.txt", oldString="alpha", newString="omega"),
        [tool("task", **DELEGATED, subagent_type="general")],
    ),
}
ACCOUNT = {
    "listing": {"rows": [{"id": "default"}, {"id": "claude-opus-4-7"}]},
    "service": {"models": ["default", "claude-opus-4-7"]},
}


@pytest.fixture
def tmp_path():
    """Codex's sandbox needs helper programs in its home, and it makes none under /tmp."""
    with tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def launched(name, folder, fake, *flags):
    client = Launched(name, folder, *flags, CARET_BRIDGE_ENDPOINT=fake.url, TMPDIR=folder)
    lay_out(client.project, FILES)
    return client


def when(condition, *steps):
    return {"do": "if", **condition, "then": [*steps, "finish"]}


def day(name, used_tokens):
    (reads, edit, delegating), shell = WORK[name], SHELLS[name]
    summary = say("<summary>THE-SUMMARY</summary>")
    work = [batch(*reads), batch(edit), batch(shell(SUM)), *map(batch, delegating)]
    fills_up = [batch(shell("true")), {"do": "checkpoint", "used_tokens": used_tokens}]
    return [
        "handshake",
        when({"has_tools": False}, summary),
        # Claude Code keeps its tools when it asks for a summary.
        when({"prompt_contains": "a <summary> block"}, summary),
        when({"prompt_contains": "SUB-JOB"}, batch(shell("touch sub-ran")), say("SUB-ANSWER")),
        when(
            {"runs": [1, 2], "prompt_contains": "THE-TASK"},
            *work,
            *fills_up,
            batch(shell("true")),
            say("No"),
        ),
        batch(shell("touch went-on")),
        say("All done"),
    ]


def processes_of(client):
    found = psutil.process_iter(["environ"])
    return [one for one in found if (one.info["environ"] or {}).get("HOME") == str(client.home)]


@pytest.mark.parametrize(
    ("name", "model", "window"),
    [
        ("claude", "auto", 200_000),
        # It knows this id, and would take its window for a million.
        ("claude", "claude-opus-4-7", 300_000),
        ("codex", "auto", 150_000),
        ("opencode", "auto", 150_000),
    ],
)
@loopback_only
def test_it_reads_edits_runs_delegates_compacts_and_goes_on(tmp_path, backend, name, model, window):
    fake = backend(ACCOUNT | {"steps": day(name, window - 5000)})
    client = launched(name, tmp_path, fake, "--model", model, "--context-limit", window)
    done = client.run("THE-TASK")
    assert (done.status, "All done" in done.said) == (0, True), done.said
    assert client.refusals == []
    assert (client.project / "a.txt").read_text() == "omega\n"
    assert {path.name for path in client.project.glob("*-*")} == {"sub-ran", "went-on"}

    # One run did all the work. The subagent had one, and so had the turn after the compaction.
    work, subagent, *summarising, after = turns(fake)
    assert len(summarising) == (name == "claude")
    told = json.dumps([work["tool_results"], work["steers"]])
    assert [word for word in ("alpha", "beta", "42", "SUB-ANSWER") if word not in told] == []
    assert (subagent["prepended"], subagent["root_count"]) == ([], 0)
    last = json.dumps(client.requests[-1]["body"])
    assert ("THE-SUMMARY" in last, after["from_checkpoint"]) == (True, False)
    assert list(tmp_path.glob("caret-bridge-*")) == []
    until(lambda: not processes_of(client))


@loopback_only
def test_claude_code_gets_there_whatever_its_settings_and_its_own_ids_say(tmp_path, backend):
    fake = backend(ACCOUNT | {"steps": ["handshake", say("All done")]})
    claude = launched("claude", tmp_path, fake)
    elsewhere = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "ANTHROPIC_AUTH_TOKEN": "another"}
    settings = json.dumps({"env": elsewhere, "permissions": {"defaultMode": "auto"}})
    lay_out(claude.home, {".claude/settings.json": settings})
    for model in ("opus", "claude-opus-4-1-20250805", "claude-haiku-4-5-20251001"):
        assert "All done" in claude.run("Hello", "--model", model).said
    assert [run["model"] for run in turns(fake)] == ["claude-opus-4-7"] * 2 + ["default"]
    assert claude.refusals == []
    assert (claude.home / ".claude" / "settings.json").read_text() == settings


@loopback_only
def test_codexs_newer_subagents_talk_to_it_in_messages_of_their_own(tmp_path, backend):
    spawn = tool("collaboration__spawn_agent", task_name="look", message="SUB-JOB")
    work = [batch(spawn), batch(tool("collaboration__wait_agent")), say("All done")]
    fake = backend(["handshake", when({"runs": [1]}, *work), say("SUB-ANSWER")])
    codex = launched("codex", tmp_path, fake)
    done = codex.run("--enable", "multi_agent_v2", "THE-TASK")
    assert (done.status, "All done" in done.said, codex.refusals) == (0, True, []), done.said
    parent, subagent = turns(fake)
    assert "SUB-JOB" in json.dumps(subagent["prompt"])
    assert "SUB-ANSWER" in json.dumps([parent["tool_results"], parent["steers"]])


@loopback_only
def test_opencode_edits_a_file_on_the_sdk_runtime(tmp_path):
    reads, edit, _ = WORK["opencode"]
    script = tmp_path / "edit.json"
    script.write_text(json.dumps(with_tools(batch(*reads), batch(edit), say("Got {{results}}"))))
    opencode = Launched("opencode", tmp_path, "--runtime", "sdk", "--fake", "--scenario", script)
    lay_out(opencode.project, FILES)
    done = opencode.run("THE-TASK")
    (answer,) = [event["part"]["text"] for event in done.events if event["type"] == "text"]
    assert (done.status, "alpha" in answer, "beta" in answer) == (0, True, True), done.said
    assert (opencode.project / "a.txt").read_text() == "omega\n"
    assert opencode.refusals == []
    until(lambda: not processes_of(opencode))


@loopback_only
def test_claude_code_has_both_our_settings_and_the_users_flag(tmp_path, backend):
    fake = backend(
        ACCOUNT | {"steps": with_tools(batch(SHELLS["claude"]("touch $MINE")), say("OK"))}
    )
    claude = launched("claude", tmp_path, fake, "--model", "claude-opus-4-7")
    lay_out(claude.home, {".claude/settings.json": '{"env": {"ANTHROPIC_MODEL": "auto"}}'})
    claude.run("Hello", "--settings", '{"env": {"MINE": "mine"}}')
    assert (turns(fake)[0]["model"], (claude.project / "mine").exists()) == (
        "claude-opus-4-7",
        True,
    )
