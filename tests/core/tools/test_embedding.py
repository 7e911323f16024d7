"""What the fronts in this process rely on: their own Editor, and transient runs."""

import json

from bridge.cli.wiring import open_bridge
from bridge.model.content import TextPart
from bridge.model.editor import Editor
from bridge.model.endpoint import Endpoint
from bridge.model.events import Permission
from bridge.model.outcomes import Exited
from bridge.model.requests import Answer, Run
from bridge.model.settings import Settings
from tests.support.calls import Played, call


async def play(fake, workspace, start, access, **settings):
    endpoint, state = Endpoint.parse(fake.url), workspace.parent / "state"
    tools = dict.fromkeys(["read", "write", "shell"], access)
    run = Run(
        prompt=(TextPart("Go."),), workspace=str(workspace), builtin_tools=tools, sandbox="off"
    )
    asked = []
    async with open_bridge(
        Settings(endpoint=endpoint, state_dir=state, **settings), {"CURSOR_ACCESS_TOKEN": "t"}
    ) as runtime:
        job = start(runtime, run)
        while events := await job.backlog.next_batch():
            for event in events:
                if isinstance(event, Permission):
                    asked.append(event)
                    job.follow_up(Answer(event.call, True))
    return Played(asked, fake.report()["runs"][0])


async def test_an_editor_reads_writes_and_runs_after_the_checks(backend, workspace):
    (workspace / "a").write_text("saved")
    buffers, commands = {str(workspace / "a"): "unsaved"}, []

    async def read_text(path):
        return buffers.get(path)

    async def write_text(path, text):
        buffers[path] = text

    async def run_command(**given):
        commands.append(given)
        return Exited("out", 2)

    editor = Editor(read_text=read_text, write_text=write_text, run_command=run_command)
    edit = call("pi_edit", path="a", edits=[{"old_text": "un", "new_text": "not "}])
    fake = backend(["handshake", edit, call("shell", command="make"), call("write", path="../b")])
    played = await play(fake, workspace, lambda runtime, run: runtime.start(run, editor), "ask")
    change, command = played.events
    assert (change.old_text, change.new_text) == ("unsaved", "not saved")
    assert (buffers, (workspace / "a").read_text()) == (
        {str(workspace / "a"): "not saved"},
        "saved",
    )
    (given,) = commands
    assert (given["call"], given["cwd"]) == (command.call, str(workspace))
    assert given["command"][1:] == ["-c", "make"]
    assert played.results[1]["failure"]["exit_code"] == 2


async def test_a_transient_run_gets_nothing_of_this_machine(backend, workspace):
    config = workspace.parent / "mcp.json"
    marker = {"command": "touch", "args": [str(workspace / "started")]}
    config.write_text(json.dumps({"mcpServers": {"a": marker}}))
    fake = backend(["handshake", call("write", path="a"), call("shell", command="touch b")])
    played = await play(
        fake,
        workspace,
        lambda runtime, run: runtime.start_transient(run),
        "allow",
        mcp_config=config,
    )
    assert [next(iter(result)) for result in played.results] == ["rejected"] * 2
    assert list(workspace.iterdir()) == []
