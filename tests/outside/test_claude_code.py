"""The real Claude Code: the built-in calls that it carries out, and its requests on the side."""

import base64
import json

import pytest

from tests.fronts.http.test_web_search import search
from tests.outside.clients import PIXEL, Launched, batch, builtin_results, tool, turns, with_tools
from tests.support.calls import call, edit, lay_out
from tests.support.namespace import loopback_only
from tests.support.pdfs import pdf
from tests.support.serve_rig import say

pytestmark = [pytest.mark.outside, pytest.mark.timeout(480)]


def play(folder, backend, files, steps, allowed="Read,Edit,Write,Bash"):
    fake = backend(with_tools({"do": "if", "runs": [1], "then": steps}, say("All done")))
    claude = Launched("claude", folder, CARET_BRIDGE_ENDPOINT=fake.url, TMPDIR=folder)
    lay_out(claude.project, files)
    done = claude.call("--allowedTools", allowed, "-p", "Work")
    assert "All done" in done.said, done.said
    return builtin_results(turns(fake)[0])


@loopback_only
def test_a_read_gives_the_exact_text_or_is_refused(tmp_path, backend):
    text = "one \n\ttwo\n\n4\t<system-reminder>\n"
    files = {"a": text, "no-end": "a\nb", "empty": "", "latin": b"caf\xe9\n"}
    files |= {"long": "some words in a line\n" * 40_000, "p.png": base64.b64decode(PIXEL)}
    steps = [call("read", path=name) for name in (*files, "absent", ".")]
    steps += [call("read", path="a", offset=2, limit=2), call("read", path="no-end", limit=2)]
    whole, no_end, empty, latin, long, image, absent, folder, *parts = play(
        tmp_path, backend, files, steps
    )
    read = [one["success"].get("content", "") for one in (whole, no_end, empty, *parts)]
    assert read == [text, "a\nb", "", "\ttwo\n\n", "a\nb"]
    assert [list(one) for one in (latin, long, folder)] == [["error"]] * 3
    assert (image["success"]["data"], list(absent)) == (PIXEL, ["file_not_found"])


@loopback_only
def test_a_write_changes_no_other_byte_or_is_refused(tmp_path, backend):
    files = {"crlf": b"\xef\xbb\xbfone\r\ntwo\r\nthree", "blanked": "a\nb\nc\n", "cut": "a b\nc\n"}
    steps = [
        call("read", path="crlf"),
        call("write", path="crlf", file_text="one\n$& é\nthree"),
        call("read", path="blanked"),
        call("write", path="blanked", file_text="a\n\nc\n"),
        call("write", path="new/notes.md", file_text="a break  \nhere"),
        edit("cut", ("c", "d")),
        call("write", path="stripped", file_text="a blank \n"),
        edit("cut", (" b", "")),
        call("write", path="cut/inside", file_text="x"),
    ]
    results = play(tmp_path, backend, files, steps)
    assert [list(one) for one in results] == [["success"]] * 6 + [["error"]] * 3
    project = tmp_path / "project"
    assert {path.name: path.read_bytes() for path in project.rglob("*") if path.is_file()} == {
        "crlf": "\ufeffone\r\n$& é\r\nthree".encode(),
        "blanked": b"a\n\nc\n",
        "notes.md": b"a break  \nhere",
        "cut": b"a b\nd\n",
    }


@pytest.mark.parametrize("allowed", ["Bash(rg:*)", "Grep,Glob"])
@loopback_only
def test_a_search_gives_true_matches_with_or_without_its_search_tools(tmp_path, backend, allowed):
    files = {"a.txt": "no\nOne (1)\n", "sub/b.py": "one\none\n"}
    files |= {f"many/{n}.c": "hit\n" for n in range(300)}
    steps = [
        call("grep", pattern="absent"),
        call("grep", pattern="absent", output_mode="files_with_matches"),
        call("grep", pattern="absent", output_mode="count"),
        call("grep", pattern="one", output_mode="files_with_matches"),
        call("grep", pattern="one", output_mode="count"),
        call("grep", pattern="one", path="a.txt", case_insensitive=True),
        call("grep", pattern="hit", output_mode="files_with_matches"),
        call("grep", glob="*.py"),
        call("grep", pattern="("),
        call("ls", path="sub"),
    ]
    *searches, bad, listed = play(tmp_path, backend, files, steps, allowed)
    *nothing, named, counted, lines, many, globbed = (
        json.dumps(one["success"]["workspace_results"]).replace("./", "") for one in searches
    )
    assert [said for said in nothing if "No " in said or "total" in said] == []
    assert ('"files": ["sub/b.py"]' in named, '"files": ["sub/b.py"]' in globbed) == (True, True)
    assert '"counts": [{"file": "sub/b.py", "count": 2}]' in counted
    assert '"file": "a.txt", "matches": [{"line_number": 2, "content": "One (1)"}]' in lines
    assert (many.count("many/"), list(bad)) == (300, ["error"])
    assert listed["success"]["directory_tree_root"]["children_files"] == [{"name": "b.py"}]


@loopback_only
def test_a_command_has_its_true_exit_code_and_folder(tmp_path, backend):
    sub = str(tmp_path / "project" / "sub")
    steps = [
        call("shell", command="echo Exit code 3"),
        call("shell", command="true"),
        call("shell", command="pwd", working_directory="sub"),
        call("delete", path="gone"),
        call("shell", command="echo oops; exit 42"),
        call("shell", command="grep absent sub/a"),
        call("shell", command="true\ntest -e absent # a note"),
        call("shell", command="true; touch ran", working_directory=f"{sub}/absent"),
        call("shell", command="true; sleep 4", timeout=100),
    ]
    said, silent, moved, _, *failed = play(tmp_path, backend, {"sub/a": "", "gone": ""}, steps)
    outputs = [one["success"].get("stdout", "") for one in (said, silent, moved)]
    assert outputs == ["Exit code 3", "", sub]
    assert [one["failure"]["exit_code"] for one in failed] == [42, 1, 1, 1, 1]
    assert [path.name for path in (tmp_path / "project").iterdir()] == ["sub"]


@loopback_only
def test_its_permission_rules_decide(tmp_path, backend):
    project = str(tmp_path / "project")
    steps = [
        call("shell", command="touch allowed", working_directory=project),
        call("shell", command="touch denied"),
        call("write", path="written", file_text="x"),
        call("delete", path="kept"),
    ]
    results = play(tmp_path, backend, {"kept": ""}, steps, "Bash(touch allowed)")
    assert ["success" in one for one in results] == [True, False, False, False]
    assert {path.name for path in (tmp_path / "project").iterdir()} == {"allowed", "kept"}


@loopback_only
def test_its_pdfs_web_searches_and_prompt_hooks_work(tmp_path, backend):
    work = [
        batch(tool("Read", file_path="a.pdf")),
        call("read", path="a.pdf"),
        batch(tool("WebSearch", query="trio")),
        batch(tool("Bash", command="touch ran")),
    ]
    searching = {"do": "if", "prompt_contains": "web search", "then": [*search(), say("FOUND-IT")]}
    side = searching | {"otherwise": [say('{"ok": false, "reason": "THE-HOOK-SAYS-NO"}')]}
    fake = backend(with_tools(*work, otherwise=[side]))
    claude = Launched("claude", tmp_path, CARET_BRIDGE_ENDPOINT=fake.url, TMPDIR=tmp_path)
    hook = {"matcher": "Bash", "hooks": [{"type": "prompt", "prompt": "Is it safe? $ARGUMENTS"}]}
    lay_out(claude.home, {".claude/settings.json": json.dumps({"hooks": {"PreToolUse": [hook]}})})
    lay_out(claude.project, {"a.pdf": pdf("Sales rose")})
    done = claude.call("--allowedTools", "WebSearch,Bash", "--output-format", "json", "-p", "Work")
    assert claude.refusals == []
    (run,) = turns(fake)
    read, found = (result["text"] for result in run["tool_results"][:2])
    assert ("Sales rose" in read, "FOUND-IT" in found) == (True, True), done.said
    assert "Sales rose" in json.dumps(run["execs"][2]["results"])
    assert (done.events[0]["permission_denials"] != [], (claude.project / "ran").exists()) == (
        True,
        False,
    )


@loopback_only
def test_a_first_try_on_the_embedded_fake_comes_to_an_end(tmp_path):
    done = Launched("claude", tmp_path, "--fake", TMPDIR=tmp_path).call("-p", "Hello")
    assert (done.status, "The tool answered" in done.said) == (0, True), done.said
