"""The real Codex."""

import json
import tempfile
from pathlib import Path

import pytest

from tests.outside.clients import Codex, batch, builtin_results, tool, turns, with_tools
from tests.support.calls import call
from tests.support.namespace import loopback_only
from tests.support.serve_rig import open_rig, say

pytestmark = [pytest.mark.outside, pytest.mark.timeout(480)]

READS = batch(tool("exec_command", cmd="cat a.txt"), tool("exec_command", cmd="cat b.txt"))
PATCH = "*** Begin Patch\n*** Update File: a.txt\n@@\n-alpha\n+omega\n*** End Patch\n"
EDITS = {
    "auto": tool("exec_command", cmd="sed -i s/alpha/omega/ a.txt"),
    # For this id, Codex offers a custom tool.
    "gpt-5.5": tool("apply_patch", input=PATCH),
}
QUOTA = {"do": "error", "code": "resource_exhausted", "title": "Usage limit reached"}


@pytest.fixture
def tmp_path():
    """Codex's sandbox needs helper programs in its home, and it makes none under /tmp."""
    with tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@pytest.mark.parametrize("model", EDITS)
@loopback_only
def test_it_reads_two_files_and_edits_one_on_one_run_and_resumes_it_later(tmp_path, model):
    task = [{"do": "thinking", "text": "Both files."}, READS, batch(EDITS[model]), say("All done")]
    script = {"do": "if", "runs": [1], "then": task, "otherwise": [say("Still here")]}
    with open_rig(tmp_path, scenario=with_tools(script)) as rig:
        codex = Codex(rig.server, tmp_path, model)
        (codex.project / "a.txt").write_text("alpha\n")
        (codex.project / "b.txt").write_text("beta\n")
        done = codex.run("Change alpha to omega")
        assert (done.status, "All done" in done.said) == (0, True), done.said
        (run,) = turns(rig.fake)
        assert (codex.project / "a.txt").read_text() == "omega\n", run["tool_results"]
        read = sorted(result["text"].split()[-1] for result in run["tool_results"][:2])
        assert read == ["alpha", "beta"]
        assert "Still here" in codex.run("resume", "--last", "And now?").said
        _, later = turns(rig.fake)
        assert (later["conversation_id"], later["from_checkpoint"]) == (
            run["conversation_id"],
            True,
        )


@loopback_only
def test_a_namespace_tool_is_called_under_its_namespace(tmp_path):
    with open_rig(tmp_path, scenario=with_tools(batch(tool("goals__get_goal")), say("OK"))) as rig:
        assert Codex(rig.server, tmp_path).run("Goal?").status == 0
        (run,) = turns(rig.fake)
        assert json.loads(run["tool_results"][0]["text"])["goal"] is None


@loopback_only
def test_a_tool_that_it_defers_can_be_called_after_a_search(tmp_path):
    search, use = batch(tool("tool_search", query="get goal")), batch(tool("goals__get_goal"))
    script = {"do": "if", "runs": [1], "then": [search], "otherwise": [use, say("OK")]}
    with open_rig(tmp_path, scenario=with_tools(script)) as rig:
        assert Codex(rig.server, tmp_path, "gpt-5.5").run("Goal?").status == 0
        _, run = turns(rig.fake)
        assert json.loads(run["tool_results"][0]["text"])["goal"] is None


@loopback_only
def test_built_in_calls_run_in_its_sandbox_with_exact_bytes(tmp_path):
    name, text = "sub dir/-it's $HOME `x`.txt", "a\r\n'b' \\n %s $(touch oops) é\n\n no end"
    steps = [
        call("read", path=name),
        call("write", path=name, file_text=text),
        call("read", path=name),
        call("read", path=name, offset=2, limit=1),
        call("read", path="long.txt"),
        call("grep", pattern="NO END", case_insensitive=True),
        call("ls", path="."),
        call("shell_stream", command="echo no; exit 3"),
        call("delete", path="long.txt"),
    ]
    with open_rig(tmp_path, scenario=with_tools(*steps, say("All done"))) as rig:
        codex = Codex(rig.server, tmp_path)
        (codex.project / "long.txt").write_text("line\n" * 300_000)
        done = codex.run("Work")
        assert done.status == 0, done.said
        (run,) = turns(rig.fake)
    missing, written, whole, part, long, found, listed, shell, deleted = builtin_results(run)
    assert ("file_not_found" in missing, "success" in written, "success" in deleted) == (True,) * 3
    assert whole["success"]["content"] == text
    assert part["success"]["content"] == text.split("\n")[1] + "\n"
    assert "exec_command" in long["error"]["reason"]
    assert '"line_number": 4' in json.dumps(found)
    assert listed["success"]["directory_tree_root"]["children_files"] == [{"name": "long.txt"}]
    assert shell["failure"]["exit_code"] == 3
    assert [path.name for path in codex.project.glob("[!.]*")] == ["sub dir"]
    assert (codex.project / name).read_bytes() == text.encode()


@pytest.mark.parametrize(
    "steps",
    [
        [QUOTA],
        [say("So far"), QUOTA],
        [{"do": "error", "code": "permission_denied"}],
        [say("So far"), {"do": "error", "code": "invalid_argument"}],
    ],
)
@loopback_only
def test_a_failure_that_will_not_pass_stops_it_after_one_request(tmp_path, steps):
    with open_rig(tmp_path, scenario=steps) as rig:
        done = Codex(rig.server, tmp_path).run("Work")
        assert (done.status, len(turns(rig.fake))) == (1, 1), done.said


@loopback_only
def test_it_waits_out_a_rate_limit_and_a_long_silence(tmp_path):
    limited = {"do": "error", "code": "resource_exhausted", "title": "Rate limit reached"}
    thinks = [{"do": "tokens", "repeat": 60, "interval": 0.1}, say("All done")]
    script = [{"do": "if", "runs": [1], "then": [limited], "otherwise": thinks}]
    with open_rig(tmp_path, "--keepalive-interval", 0.1, scenario=script) as rig:
        done = Codex(rig.server, tmp_path, provider="stream_idle_timeout_ms = 4000").run("Work")
        assert ("All done" in done.said, len(turns(rig.fake))) == (True, 2), done.said


@loopback_only
def test_a_full_context_makes_it_compact_and_the_old_run_is_freed(tmp_path):
    full = [{"do": "checkpoint", "used_tokens": 990_000}, batch(tool("exec_command", cmd="true"))]
    first = {"do": "if", "runs": [1], "then": full, "otherwise": [say("All done")]}
    with open_rig(tmp_path, scenario=with_tools(first, otherwise=[say("THE-SUMMARY")])) as rig:
        assert "All done" in Codex(rig.server, tmp_path).run("Work").said
        before, after = turns(rig.fake)
        assert (before["ended"], after["from_checkpoint"]) == ("cancelled", False)
        assert "THE-SUMMARY" in json.dumps([after["prepended"], after["prompt"]])
