"""What each sandbox lets a command do. The secrets are made up, and the server is the test's."""

import socket

import pytest

from tests.host import TOKEN
from tests.workspace.calls import call, git, sleeper, until

pytestmark = pytest.mark.outside


@pytest.fixture(scope="module", params=["bubblewrap", "landlock"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def home(tmp_path_factory, kind):
    folder = tmp_path_factory.mktemp(kind)
    for name in (".ssh/id_test", ".netrc", "state/login.json"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("made-up secret")
    (folder / "notes").write_text("plain notes")
    return folder


@pytest.fixture(scope="module")
def confined(new_agent, home, kind):
    with new_agent(home, "--sandbox-backend", kind) as agent:
        [probe] = agent.play(
            call("shell", command=":"),
            workspace=str(home / "scripts"),
            builtin_tools={"shell": "allow"},
        ).results
        if kind == "landlock" and "none can be had" in str(probe):
            pytest.skip("this kernel has no Landlock")
        yield agent


@pytest.fixture
def fields(workspace):
    return {"workspace": str(workspace), "builtin_tools": {"shell": "allow"}}


@pytest.fixture
def sh(confined, fields):
    def run(*commands, **more):
        results = confined.play(
            *[call("shell", command=each) for each in commands], **fields, **more
        ).results
        return [
            each["success"].get("stdout", "") if "success" in each else None for each in results
        ]

    return run


def test_it_writes_only_in_the_workspace_and_its_temporary_folder(sh, workspace, home):
    assert sh("echo a > a; echo b > $TMPDIR/b", "cat $TMPDIR/b ~/notes", "echo c > ~/notes") == [
        "",
        "b\nplain notes",
        None,
    ]
    sh("echo d > ../d")
    assert ((workspace / "a").read_text(), (home / "notes").read_text()) == ("a\n", "plain notes")
    assert not (workspace.parent / "d").exists()


def test_it_sees_no_credentials(sh, confined):
    files = f"~/.ssh/id_test ~/.netrc ~/state/login.json /proc/{confined.host.process.pid}/environ"
    [seen] = sh(f"cat {files} ~/notes; env")
    assert "plain notes" in seen
    assert "made-up secret" not in seen
    assert TOKEN not in seen


def test_it_has_no_network(sh, confined, fields):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"bash -c ': <> /dev/tcp/127.0.0.1/{server.getsockname()[1]}'"
        assert sh(connect) == [None]
        assert sh(connect, sandbox="off") == [""]


def test_gits_hooks_and_config_are_not_writable_without_asking(sh, workspace, kind):
    git(workspace, "init")
    config = (workspace / ".git/config").read_text()
    attempts = [
        "echo x > .git/hooks/pre-commit",
        "git config core.pager x",
        "mv .git moved",
        "rm -r .git/hooks",
    ]
    asked = []
    assert sh(*attempts, reply=lambda event: asked.append(event) or {"allow": False}) == [None] * 4
    assert len(asked) == (4 if kind == "landlock" else 0)
    assert (workspace / ".git/config").read_text() == config
    if kind == "bubblewrap":
        commit = "git -c user.name=A -c user.email=a@example.test commit -q --allow-empty -m Made"
        assert sh(commit, "echo ../other > .git/commondir") == ["", ""]
        assert git(workspace, "log", "--format=%s") == "Made\n"


@pytest.mark.parametrize("ending", ["cancel", "kill"])
def test_no_process_is_left_even_in_a_session_of_its_own(
    new_agent, confined, kind, fields, tmp_path, ending
):
    sleep, alive = sleeper()
    with new_agent(tmp_path, "--sandbox-backend", kind, TMPDIR=tmp_path) as agent:
        run = agent.start(call("shell", command=f"setsid {sleep} & {sleep} & {sleep}"), **fields)
        until(lambda: len(alive()) == 3)
        if ending == "cancel":
            agent.host.send("cancel", run)
            assert agent.host.finish(run).outcome == "cancelled"
        else:
            agent.host.process.kill()
        until(lambda: not alive())


def test_the_agent_finds_a_bug_fixes_it_and_runs_the_tests(confined, workspace):
    (workspace / "sums.sh").write_text("add() { echo $(($1 - $2)); }\n")
    (workspace / "test.sh").write_text('. ./sums.sh\n[ "$(add 2 3)" = 5 ] && echo passed\n')
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(workspace, *command)
    played = confined.play(
        call("shell_stream", command="sh test.sh"),
        call("pi_grep", pattern=r"add\(\)"),
        call("read", path="sums.sh", tool_call_id="fix"),
        call(
            "write", path="sums.sh", file_text="add() { echo $(($1 + $2)); }\n", tool_call_id="fix"
        ),
        call("shell_stream", command="sh test.sh"),
        workspace=str(workspace),
        builtin_tools=dict.fromkeys(["read", "write", "shell"], "ask"),
        reply=lambda _: {"allow": True},
    )
    asked = played.events.of_type("permission")
    assert [event["kind"] for event in asked] == ["shell", "read", "read", "write", "shell"]
    assert "in the sandbox" in asked[-1]["title"]
    before, found, _, _, after = played.results
    assert before["failure"]["exit_code"] == 1
    assert found["success"]["output"].startswith("sums.sh:1:")
    assert after["success"]["stdout"] == "passed\n"
    assert git(workspace, "status", "--short") == " M sums.sh\n"


def test_a_workspace_inside_a_hidden_folder_is_all_of_it_that_shows(confined, home):
    root = home / ".cursor/worktrees/one"
    root.mkdir(parents=True)
    (home / ".cursor/mcp.json").write_text("made-up secret")
    shell, read = confined.play(
        call("shell", command="echo mine > a; cat ../../mcp.json a; echo b > ../b || echo kept"),
        call("pi_read", path="a"),
        workspace=str(root),
        builtin_tools={"shell": "allow", "read": "allow"},
    ).results
    assert (shell["success"]["stdout"], read["success"]["output"]) == ("mine\nkept\n", "mine\n")


def test_the_runs_own_folder_is_out_of_a_commands_reach(
    new_agent, confined, kind, fields, tmp_path
):
    with new_agent(tmp_path, "--sandbox-backend", kind, TMPDIR=fields["workspace"]) as agent:
        [result] = agent.play(call("shell", command="ls -A; echo a > $TMPDIR/a"), **fields).results
    assert "stdout" not in result["success"]


def test_input_to_a_command_is_asked_about_where_commands_are(confined, fields, workspace, kind):
    git(workspace, "init")
    played = confined.play(
        call("background_shell_spawn", command="sh"),
        call("write_shell_stdin", shell_id=1, chars=":\n"),
        reply=lambda _: {"allow": True},
        **fields,
    )
    asked = [event["name"] for event in played.events.of_type("permission")]
    assert asked == (["shell", "shell_input"] if kind == "landlock" else [])


@pytest.fixture
def submodule(workspace, tmp_path):
    git(tmp_path, "init", "library")
    git(tmp_path / "library", "commit", "--allow-empty", "-m", "Start")
    git(workspace, "init")
    adding = "submodule", "add", tmp_path / "library", "deep/down"
    git(workspace, "-c", "protocol.file.allow=always", *adding)


@pytest.mark.usefixtures("submodule")
def test_a_submodule_cannot_be_pointed_at_another_config(sh, workspace):
    assert sh("echo gitdir: mine > deep/down/.git", reply=lambda _: {"allow": False}) == [None]
    assert git(workspace / "deep/down", "log", "--format=%s") == "Start\n"


@pytest.mark.usefixtures("submodule")
def test_no_earlier_command_can_hide_a_repository_from_the_guard(sh, workspace):
    hooks = [".git/hooks/pre-commit", ".git/modules/deep/down/hooks/pre-commit"]
    writes = [f"echo x > {hook}" for hook in hooks]
    for disguise in ("rm .git/HEAD", "touch .git/modules/deep/HEAD", "rm .git/modules/*/*/HEAD"):
        assert sh(disguise, sandbox="off") == [""]
        assert sh(*writes, reply=lambda _: {"allow": False}) == [None, None], disguise
    assert not any((workspace / hook).exists() for hook in hooks)
