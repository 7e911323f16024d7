"""What the model is told about the workspace."""

import pytest

from bridge.execs import context
from bridge.execs.paths import Workspace
from bridge.execs.repositories import is_repository
from tests.workspace.calls import git

FILES = {
    "AGENTS.md": "Use tabs.",
    "web/AGENTS.md": "Use spaces.",
    ".cursor/rules/always.mdc": "---\nalwaysApply: true\n---\nBe kind.",
    ".cursor/rules/a/b.mdc": "---\r\ndescription:\r\nglobs: *.py, src/*.{c,h}\r\n---\r\nTypes.",
    ".cursor/rules/listed.mdc": '---\nglobs:\n  - "*.go"\n---\nErrors.',
    ".cursor/rules/wanted.mdc": "---\ndescription: >\n  About\n  releases\n---\nTag.",
    ".cursor/skills/pdf/SKILL.md": "---\nname: pdf\ndescription: Reads PDFs\n---\nSteps.",
    ".gitignore": "vendor/\n",
    "vendor/AGENTS.md": "Ignored.",
}


def context_of(agent, workspace):
    record = agent.play(workspace=str(workspace), builtin_tools={"read": "allow"}).record
    return record["execs"][0]["results"][0]["request_context_result"]["success"]["request_context"]


def test_rules_and_skills_are_sent_and_a_change_is_noticed(agent, workspace):
    for name, text in FILES.items():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_bytes(text.encode())
    (workspace.parent / "outside").write_text("Not ours.")
    (workspace / ".cursor/rules/link.mdc").symlink_to(workspace.parent / "outside")
    assert agent.host.request("prewarm", workspace=str(workspace)).end["result"]["warmed"]
    sent = context_of(agent, workspace)
    assert {rule["content"]: rule["type"] for rule in sent["rules"]} == {
        "Use tabs.": {"always": {}},
        "Use spaces.": {"file_globbed": {"globs": ["web/**"]}},
        "Be kind.": {"always": {}},
        "Types.": {"file_globbed": {"globs": ["*.py", "src/*.{c,h}"]}},
        "Errors.": {"file_globbed": {"globs": ["*.go"]}},
        "Tag.": {"agent_fetched": {"description": "About releases"}},
    }
    [skill] = sent["skill_options"]["skill_descriptors"]
    assert (skill["name"], skill["description"]) == ("pdf", "Reads PDFs")
    (workspace / "AGENTS.md").write_text("Use neither.")
    assert context_of(agent, workspace)["rules"][0]["content"] == "Use neither."
    (workspace / ".cursorrules").write_text("New.")
    assert "New." in str(context_of(agent, workspace)["rules"])


@pytest.mark.parametrize("name", [".cursorignore", ".gitignore", "web/.ignore"])
def test_an_edit_of_an_ignore_file_is_noticed(agent, workspace, name):
    (workspace / "web").mkdir()
    (workspace / "web/AGENTS.md").write_text("Private.")
    (workspace / name).write_text("other\n")
    assert "Private." in str(context_of(agent, workspace))
    (workspace / name).write_text("AGENTS.md\n")
    assert "Private." not in str(context_of(agent, workspace))


async def test_git_is_run_only_in_a_repository(workspace, tmp_path, monkeypatch):
    (tmp_path / "git").write_text(f"#!/bin/sh\n: > {tmp_path}/ran\n")
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    # A folder above the test's own could be a repository.
    monkeypatch.setattr(
        context, "is_repository", lambda folder: folder == workspace and is_repository(folder)
    )
    (workspace / ".git").mkdir()
    await context.git_state(Workspace(workspace, (), tmp_path))
    assert not (tmp_path / "ran").exists()
    (workspace / ".git/HEAD").touch()
    await context.git_state(Workspace(workspace, (), tmp_path))
    assert (tmp_path / "ran").exists()


@pytest.mark.outside
def test_the_git_state_is_sent_without_running_what_the_repository_names(agent, workspace):
    (workspace / "a").write_text("one")
    for command in (["init", "-b", "topic"], ["add", "."], ["commit", "-m", "Start"]):
        git(workspace, *command)
    (workspace / ".git/info/attributes").write_text("a filter=mine\n")
    for name in ("core.fsmonitor", "filter.mine.clean"):
        git(workspace, "config", name, "touch ran; cat")
    git(workspace, "config", "filter.mine.required", "true")
    (workspace / "a").write_text("two")
    [repository] = context_of(agent, workspace)["git_repos"]
    assert repository == {"path": str(workspace), "status": " M a\n", "branch_name": "topic"}
    assert not (workspace / "ran").exists()
