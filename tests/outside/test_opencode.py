"""The real opencode, with and without the plugin."""

import base64
import json
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.outside.clients import PIXEL, Opencode, batch, builtin_results, tool, turns, with_tools
from tests.support.calls import call, edit, lay_out, until
from tests.support.host import COMMAND
from tests.support.namespace import loopback_only
from tests.support.serve_rig import open_rig, say

pytestmark = [pytest.mark.outside, pytest.mark.timeout(480)]

PLUGIN = Path(__file__).parents[2] / "hosts" / "opencode"
READS = batch(tool("read", filePath="a.txt"), tool("read", filePath="b.txt"))
EDIT = batch(tool("edit", filePath="a.txt", oldString="alpha", newString="omega"))
PATCH = "*** Begin Patch\n*** Update File: a.txt\n@@\n-alpha\n+omega\n*** End Patch"
OVERFLOW = {"do": "error", "code": "resource_exhausted", "title": "Conversation too long"}


def finish_the_task(opencode, fake):
    (opencode.project / "a.txt").write_text("alpha\n")
    (opencode.project / "b.txt").write_text("beta\n")
    done = opencode.run("Change alpha to omega")
    assert (done.status, "All done" in done.said) == (0, True), done.said
    assert (opencode.project / "a.txt").read_text() == "omega\n"
    (run,) = turns(fake)
    read = "".join(result["text"] for result in run["tool_results"][:2])
    assert ("alpha" in read, "beta" in read, len(run["tool_results"])) == (True, True, 3)
    # The reads shared a response: there are three in all.
    assert sum(event["type"] == "step_finish" for event in done.events) == 3
    (title,) = [other for other in fake.report()["runs"] if not other["tools"]]
    assert title["conversation_id"] != run["conversation_id"]


def with_plugin(folder, fake=None, plugin=PLUGIN, variables=(), **options):
    config = {"model": "cursor/auto", "plugin": [[plugin.as_uri(), {"command": COMMAND} | options]]}
    endpoint = {"CARET_BRIDGE_ENDPOINT": fake.url} if fake else {}
    return Opencode(folder, config, **endpoint, **dict(variables))


def bridges_of(opencode):
    return [
        process
        for process in psutil.process_iter(["cmdline", "environ"])
        if COMMAND in (process.info["cmdline"] or ())
        and (process.info["environ"] or {}).get("HOME") == str(opencode.home)
    ]


@pytest.mark.parametrize("model", ["gpt-5.2", "claude-sonnet-4-5"])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@loopback_only
def test_it_reads_two_files_and_edits_one_on_one_run(tmp_path, api, model):
    change = batch(tool("apply_patch", patchText=PATCH)) if model.startswith("gpt") else EDIT
    thought = {"do": "thinking", "text": "Both files first."}
    with open_rig(tmp_path, scenario=with_tools(thought, READS, change, say("All done"))) as rig:
        finish_the_task(Opencode.on(rig.server, tmp_path, api, model), rig.fake)


@loopback_only
def test_the_packed_plugin_does_the_task_and_leaves_no_process(tmp_path, backend):
    subprocess.run(["npm", "pack", "--silent", PLUGIN], cwd=tmp_path, check=True)
    subprocess.run(["tar", "xzf", *tmp_path.glob("*.tgz")], cwd=tmp_path, check=True)
    fake = backend(with_tools(READS, EDIT, say("All done")))
    opencode = with_plugin(tmp_path, fake, tmp_path / "package")
    finish_the_task(opencode, fake)
    until(lambda: not bridges_of(opencode))


@loopback_only
def test_the_plugin_logs_in_and_then_lists_the_accounts_models(tmp_path, backend):
    fake = backend({"auth": {"check_tokens": True}})
    opencode = with_plugin(tmp_path, fake, variables={"CURSOR_ACCESS_TOKEN": None})
    assert opencode.call("models", "cursor").said.split()[-1:] == ["cursor/auto"]
    done = opencode.call("auth", "login", "--provider", "cursor")
    assert (done.status, fake.report()["auth"]["logins"]) == (0, 1), done.said
    assert "cursor/fake-thinker-high" in opencode.call("models", "cursor").said
    until(lambda: not bridges_of(opencode))


@loopback_only
def test_the_plugin_says_so_when_the_bridge_is_missing(tmp_path):
    done = with_plugin(tmp_path, command=str(tmp_path / "absent")).run("--title", "t", "hi")
    assert done.status != 0
    assert "Install caret-bridge" in done.said


@loopback_only
def test_the_plugin_names_an_option_that_it_does_not_know(tmp_path, backend):
    fake = backend("default")
    done = with_plugin(tmp_path, fake, arg=["--fake"]).run("--title", "t", "hi")
    assert ("is not command, args or api" in done.said, fake.report()["runs"]) == (True, [])


@loopback_only
def test_the_plugin_replaces_a_dead_bridge_and_dies_with_opencode(tmp_path, backend):
    waits = batch(tool("bash", command="touch began; until [ -e go ]; do sleep 0.1; done"))
    fake = backend(with_tools({"do": "if", "runs": [1], "then": [waits]}, "hang"))
    opencode = with_plugin(tmp_path, fake)
    with opencode.start(*opencode.batch, "--title", "t", "hi") as process:
        try:
            until((opencode.project / "began").exists)
            (first,) = bridges_of(opencode)
            first.kill()
            until(lambda: not first.is_running())
            (opencode.project / "go").touch()
            report = fake.wait_for(lambda report: report["runs"][1]["prepended"], timeout=120)
            assert "<tool_output" in json.dumps(report["runs"][1]["prepended"])
        finally:
            process.kill()
    until(lambda: not bridges_of(opencode))


@loopback_only
def test_built_in_calls_run_through_its_tools_and_an_edit_keeps_line_endings(tmp_path):
    steps = [
        call("read", path="a.txt"),
        call("write", path="a.txt", file_text="one\n2: TWO\nthree\n"),
        call("read", path="new.txt"),
        call("write", path="new.txt", file_text="fresh\n"),
        call("read", path="long.txt"),
        call("ls", path="."),
        call("shell_stream", command="echo $((6 * 7))"),
        batch(tool("read", filePath="pixel.png")),
    ]
    with open_rig(tmp_path, scenario=with_tools(*steps, say("All done"))) as rig:
        opencode = Opencode.on(rig.server, tmp_path)
        project = opencode.project
        (project / "a.txt").write_bytes(b"one\r\n2: two\r\nthree")
        (project / "long.txt").write_text("line\n" * 30_000)
        (project / "pixel.png").write_bytes(base64.b64decode(PIXEL))
        done = opencode.run("--title", "t", "Work")
        assert done.status == 0, done.said
        (run,) = turns(rig.fake)
    read, edited, missing, written, long, listed, shell, _ = builtin_results(run)
    assert read["success"]["content"] == "one\n2: two\nthree\n"
    assert (project / "a.txt").read_bytes() == b"one\r\n2: TWO\r\nthree"
    assert (project / "new.txt").read_text() == "fresh\n"
    assert ("success" in edited, "file_not_found" in missing, "success" in written) == (True,) * 3
    assert "Use one of the user's tools" in long["error"]["reason"]
    assert {"name": "new.txt"} in listed["success"]["directory_tree_root"]["children_files"]
    assert shell["success"]["stdout"] == "42\n"
    assert len(run["tool_results"][0]["images"]) == 1


@loopback_only
def test_with_a_gpt_model_built_in_changes_go_to_apply_patch(tmp_path):
    fresh = "*** End Patch\n@@\n-a \n\n"
    steps = [
        call("read", path="a.txt"),
        call("write", path="a.txt", file_text=" same\nsame\nother\nnew\nend\n"),
        call("read", path="a.txt"),
        edit("a.txt", ("ne", "NE")),
        call("read", path="win/[id].txt"),
        call("write", path="win/[id].txt", file_text="a(\nB\n\nb2\nc\n"),
        call("read", path="open.txt"),
        call("read", path="open-lf.txt"),
        call("write", path="sub dir/a: b.txt", file_text=fresh),
        call("write", path="empty.txt", file_text=""),
        call("delete", path="gone.txt"),
        call("delete", path="gone.txt"),
        edit("open.txt", ("a", "A")),
        call("write", path="open-lf.txt", file_text="A\nb\nc\n"),
        call("write", path="no-end.txt", file_text="x"),
        call("write", path="a.txt/inside", file_text="x\n"),
    ]
    with open_rig(tmp_path, scenario=with_tools(*steps, say("All done"))) as rig:
        opencode = Opencode.on(rig.server, tmp_path, model="gpt-5.2")
        project = opencode.project
        lay_out(project, {"a.txt": "\ufeff same\nsame\nother\nsame\nend\n", "gone.txt": "x"})
        (project / "win").mkdir()
        (project / "win" / "[id].txt").write_bytes(b"\xef\xbb\xbfa(\r\nb\r\nc\r\n")
        (project / "open.txt").write_bytes(b"a\r\nb\r\nc")
        (project / "open-lf.txt").write_bytes(b"a\nb\nc")
        assert opencode.run("--title", "t", "Work").status == 0
        results = builtin_results(*turns(rig.fake))
    assert ["success" in result for result in results] == [True] * 11 + [False] * 5, results
    assert ["has no last newline" in str(result) for result in results[12:14]] == [True] * 2
    assert {path.name: path.read_bytes().decode() for path in project.rglob("*.txt")} == {
        "[id].txt": "\ufeffa(\r\nB\r\n\r\nb2\r\nc\r\n",
        "open.txt": "a\r\nb\r\nc",
        "open-lf.txt": "a\nb\nc",
        "a.txt": "\ufeff same\nsame\nother\nNEw\nend\n",
        "a: b.txt": fresh,
        "empty.txt": "",
    }


@loopback_only
def test_a_patch_adds_no_last_newline_where_grep_stops(tmp_path):
    files = {"open": "a" + "\n}" * 99, "closed": "a\n" + "}\n" * 99, "long": "a" + "\n}" * 100}
    steps = [step for it in files for step in (call("read", path=it), edit(it, ("a", "b")))]
    with open_rig(tmp_path, scenario=with_tools(*steps, say("All done"))) as rig:
        opencode = Opencode.on(rig.server, tmp_path, model="gpt-5.2")
        lay_out(opencode.project, files)
        assert opencode.run("--title", "t", "Work").status == 0
        results = builtin_results(*turns(rig.fake))
    assert ["success" in result for result in results[1::2]] == [False, True, False]
    files["closed"] = files["closed"].replace("a", "b")
    assert {name: (opencode.project / name).read_text() for name in files} == files


@loopback_only
def test_its_permission_rules_see_through_the_wrapper_of_a_command(tmp_path):
    steps = [call("shell", command="rm a.txt"), call("shell", command="cat a.txt # a note")]
    with open_rig(tmp_path, scenario=with_tools(*steps, say("All done"))) as rig:
        opencode = Opencode.on(rig.server, tmp_path)
        listed = {"*": "deny", "cat *": "allow", 'echo "[exit code $?]"': "allow"}
        rules = {"permission": {"bash": listed}}
        (opencode.project / "opencode.json").write_text(json.dumps(rules))
        (opencode.project / "a.txt").write_text("kept")
        opencode.run("--title", "t", "Work")
        denied, allowed = builtin_results(*turns(rig.fake))
    assert ("failure" in denied, allowed["success"]["stdout"]) == (True, "kept")


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@loopback_only
def test_an_overflow_after_a_tool_makes_it_compact_and_go_on(tmp_path, api):
    overflowing = [batch(tool("bash", command="echo hi")), OVERFLOW]
    first = {"do": "if", "runs": [1], "then": overflowing, "otherwise": [say("All done")]}
    with open_rig(tmp_path, scenario=with_tools(first, otherwise=[say("THE-SUMMARY")])) as rig:
        done = Opencode.on(rig.server, tmp_path, api).run("--title", "t", "Work")
        assert "All done" in done.said, done.said
        _, after = turns(rig.fake)
        assert "THE-SUMMARY" in json.dumps([after["prepended"], after["prompt"]])


@pytest.mark.parametrize(
    ("api", "failure"),
    [
        ("chat", {"code": "resource_exhausted", "title": "Usage limit reached: 500 of 500"}),
        ("messages", {"code": "resource_exhausted", "title": "Usage limit reached"}),
        ("responses", {"code": "resource_exhausted"}),
    ],
)
@loopback_only
def test_a_failure_that_will_not_pass_stops_it_after_one_request(tmp_path, api, failure):
    with open_rig(tmp_path, scenario=[{"do": "error", **failure}]) as rig:
        done = Opencode.on(rig.server, tmp_path, api).run("--title", "t", "Work")
        assert (done.status, len(turns(rig.fake))) == (1, 1), done.said
