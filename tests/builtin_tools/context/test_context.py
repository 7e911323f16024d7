"""What the model is told about the workspace."""

import pytest

from bridge.builtin_tools import git as asking_git
from bridge.builtin_tools.context.briefing import briefing_for
from bridge.builtin_tools.paths import Workspace
from bridge.builtin_tools.repositories import is_repository
from bridge.model.content import TextPart
from bridge.model.requests import Run
from tests.support.calls import call, context_in, git, lay_out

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


def play(agent, workspace, *steps):
    return agent.play(*steps, workspace=str(workspace), builtin_tools={"read": "allow"})


def context_of(agent, workspace):
    return context_in(play(agent, workspace).record)


def test_rules_and_skills_are_sent_and_a_change_is_noticed(agent, workspace):
    lay_out(workspace, FILES)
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


async def test_a_briefing_is_plain_text_for_any_runtime(workspace, tmp_path):
    files = {
        "AGENTS.md": "Be brief.",
        ".cursor/rules/a.mdc": "---\nglobs: *.py\n---\nUse types.",
        ".cursor/rules/b.mdc": "---\ndescription: Releases\n---\nTag it.",
        ".cursor/rules/c.mdc": "Only when attached.",
        ".cursor/skills/s/SKILL.md": "---\ndescription: Draws\n---\n",
        ".cursor/agents/tester.md": "---\ndescription: Tests\n---\nTest.",
    }
    lay_out(workspace, files)
    briefing, _ = await briefing_for(Workspace(workspace, (), tmp_path))
    run = Run(prompt=(TextPart("Go."),), system="Be kind.")
    assert briefing.with_run(run).in_words().split("\n\n") == [
        "Be kind.",
        "Be brief.",
        "For the files *.py:\nUse types.",
        f"Where this applies, read {workspace}/.cursor/rules/b.mdc: Releases",
        f"Where this applies, read {workspace}/.cursor/skills/s/SKILL.md: Draws",
        "There is a subagent tester: Tests",
    ]


async def test_git_is_run_only_in_a_repository(workspace, tmp_path, monkeypatch):
    (tmp_path / "git").write_text(f"#!/bin/sh\n: > {tmp_path}/ran\n")
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    # A folder above the test's own could be a repository.
    monkeypatch.setattr(asking_git, "repository_of", lambda it: it if is_repository(it) else None)
    (workspace / ".git").mkdir()
    await asking_git.git_state(Workspace(workspace, (), tmp_path))
    assert not (tmp_path / "ran").exists()
    (workspace / ".git/HEAD").touch()
    await asking_git.git_state(Workspace(workspace, (), tmp_path))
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


def rules_of(agent, workspace):
    return {rule["content"]: rule["type"] for rule in context_of(agent, workspace)["rules"]}


def globbed(*globs):
    return {"file_globbed": {"globs": list(globs)}}


HEADS = {
    "alwaysApply: true # all": {"always": {}},
    "globs: *.c\nalwaysApply: 'True'": {"always": {}},
    "  alwaysApply : true": {"always": {}},
    "globs: *.py # Python, mostly": globbed("*.py"),
    'globs: "*.ts,*.tsx"\nalwaysApply: false': globbed("*.ts", "*.tsx"),
    "globs: ['a #1', \"c#/*\"] # both": globbed("a #1", "c#/*"),
    "globs: [\n  a,\n  b\n]": globbed("a", "b"),
    "globs: # some\n- a # one\n\n# none\n- b\ndescription: x": globbed("a", "b"),
    "globs: []\ndescription: It's C# # why": {"agent_fetched": {"description": "It's C#"}},
    'description: "A # \\"b\\"" # c': {"agent_fetched": {"description": 'A # "b"'}},
    "description: | # c\n  A # b": {"agent_fetched": {"description": "A # b"}},
    "globs: null\n# alwaysApply: true": {"manually_attached": {}},
}


def test_front_matter_is_read_as_people_write_it(agent, workspace):
    pages = {f"{n}.mdc": f"---\n{head}\n---\n{head}" for n, head in enumerate(HEADS)}
    lay_out(workspace / ".cursor/rules", pages)
    assert rules_of(agent, workspace) == HEADS


def test_each_of_cursors_files_applies_where_cursor_says(agent, workspace):
    files = {
        "CLAUDE.md": "Claude.".encode("utf-16"),
        "web/CLAUDE.md": "Only the root's counts.",
        "a/b/c/d/e/f/g/AGENTS.md": "Deep.",
        ".gitignore": ".cursor/\n",
        ".cursor/rules/README.md": "Not a rule.",
        ".cursor/rules/bare.mdc": "Bare.",
        "web/.cursor/rules/a.mdc": "---\nglobs: *.ts, src/*.css\n---\nNested.",
        "web/.cursor/rules/b.mdc": "\ufeff---\nalwaysApply: true\n---\nAll of web.",
        "shared/c.mdc": "---\nalwaysApply: true\n---\nLinked.",
    }
    lay_out(workspace, files)
    (workspace / ".cursor/rules/shared").symlink_to("../../shared")
    (workspace / "AGENTS.md").symlink_to("CLAUDE.md")
    assert len(context_of(agent, workspace)["rules"]) == 6
    assert rules_of(agent, workspace) == {
        "Claude.": {"always": {}},
        "Linked.": {"always": {}},
        "Bare.": {"manually_attached": {}},
        "Deep.": globbed("a/b/c/d/e/f/g/**"),
        "Nested.": globbed("web/**/*.ts", "web/src/*.css"),
        "All of web.": globbed("web/**"),
    }


def skill(description, more=""):
    return f"---\ndescription: {description}\n{more}\n---\nThe steps."


def test_skills_of_the_project_and_of_the_user_are_offered(new_agent, tmp_path, workspace):
    home = tmp_path / "home"
    project = {
        ".codex/skills/both/SKILL.md": skill("Ours"),
        ".agents/skills/manual/SKILL.md": skill("No", "disable-model-invocation: true"),
        ".claude/skills/group/py/SKILL.md": skill("Python", "paths: *.py"),
        "apps/web/.cursor/skills/web/SKILL.md": skill("Web"),
    }
    users = {
        ".cursor/skills/both/SKILL.md": skill("Theirs"),
        ".cursor/skills/mine/SKILL.md": skill("Mine"),
        ".claude/skills/hidden/SKILL.md": skill("Hidden"),
        ".cursor/mcp.json": "{}",
    }
    lay_out(workspace, project)
    lay_out(home, users)
    (home / ".cursor/skills/mine/link").symlink_to("../../mcp.json")
    paths = [f"~/.cursor/skills/mine/{name}" for name in ("SKILL.md", "link", "../../mcp.json")]
    with new_agent(home, "--sandbox-hide", home / ".claude") as agent:
        played = play(agent, workspace, *[call("read", path=path) for path in paths])
    offered = context_in(played.record)["skill_options"]["skill_descriptors"]
    assert {each["name"]: each["description"] for each in offered} == {
        "both": "Ours",
        "py": "Python (Only for work on these files: *.py)",
        "web": "Web (Only for work on these files: apps/web/**)",
        "mine": "Mine",
    }
    assert [list(result) for result in played.results] == [["success"], ["rejected"], ["rejected"]]


def test_a_folder_of_the_users_skills_that_cannot_be_listed_is_named(
    new_agent, tmp_path, workspace
):
    lay_out(home := tmp_path / "home", {".cursor/skills/fine/SKILL.md": skill("Fine")})
    links = {".agents/skills": "skills", ".cursor/skills/moved": "gone", ".claude/skills": "skills"}
    for name, target in (links | {".cursor/skills/.#lock": "gone"}).items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).symlink_to(target)
    with new_agent(home, "--sandbox-hide", home / ".claude") as agent:
        played = play(agent, workspace)
    (notice,) = played.events.of_type("notice")
    assert notice["message"] == (
        f"{home}/.cursor/skills/moved is left out. It is a link to nothing. "
        f"{home}/.agents/skills is left out. The cause: too many levels of symbolic links."
    )
    assert len(context_in(played.record)["skill_options"]["skill_descriptors"]) == 1


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("AGENTS.md", b"Bad caf\xe9", "line 1 has the byte 0xe9"),
        ("AGENTS.md", b"Bad " * 300_000, "larger than 1 MiB"),
        (".cursor/rules/a.mdc", b"---\nalwaysApply: true\nBad", "no closing line"),
        (".cursor/agents/a.md", b"---\nreadonly: ture\n---\nBad", "must be true or false"),
        (".cursor/agents/a.md", b"---\nname: a\nreadonly = true\n---\nBad", "Line 2 of its front"),
        (".cursor/agents/a.md", b"---\nreadonly: true\nreadonly: no\n---\nBad", "readonly twice"),
        (".cursor/rules/a.mdc", b"---\nProse between two rules.\n---\nBad", "not KEY: VALUE"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_go_whole_is_named_in_a_notice(agent, workspace, name, data, cause):
    lay_out(workspace, {name: data, "CLAUDE.md": "Good."})
    played = play(agent, workspace)
    [notice] = played.events.of_type("notice")
    assert notice["code"] == "context_incomplete"
    assert notice["message"].startswith(f"{name} is left out.")
    assert cause in notice["message"]
    assert [rule["content"] for rule in context_in(played.record)["rules"]] == ["Good."]
    assert "Bad" not in str(played.record)


def test_front_matter_may_have_keys_of_any_spelling(agent, workspace):
    head = "Last updated: today\nmeta.author: me\n$schema: x\nalways apply : true"
    lay_out(workspace, {".cursor/rules/a.mdc": f"---\n{head}\n---\nGood."})
    [rule] = context_in(play(agent, workspace).record)["rules"]
    assert (rule["content"], list(rule["type"])) == ("Good.", ["always"])


def test_a_folder_of_rules_that_cannot_be_listed_is_named_in_a_notice(agent, workspace):
    lay_out(workspace, {".cursor/other": ""})
    (workspace / ".cursor/rules").symlink_to("rules")
    [notice] = play(agent, workspace).events.of_type("notice")
    assert notice["message"].startswith(".cursor/rules is left out. The cause:")


def test_rules_past_the_limit_of_folders_are_named_in_a_notice(agent, workspace):
    for number in range(2000):
        (workspace / f".cursor/rules/{number:04}").mkdir(parents=True)
    [notice] = play(agent, workspace).events.of_type("notice")
    assert notice["message"].startswith(".cursor/rules/1999 is left out. Only 2,000 folders")


def test_rules_behind_a_link_out_of_the_workspace_are_named_in_a_notice(agent, workspace):
    lay_out(workspace, {"../shared/a.mdc": "Outside.", ".cursor/other": ""})
    (workspace / ".cursor/rules").symlink_to(workspace.parent / "shared")
    played = play(agent, workspace)
    [notice] = played.events.of_type("notice")
    assert notice["message"].startswith(".cursor/rules is left out.")
    assert "Outside." not in str(played.record)


@pytest.mark.outside
def test_the_status_of_a_subfolder_lacks_what_is_denied(agent, workspace):
    lay_out(workspace, dict.fromkeys(["other", "sub/a b", "sub/private"], "one"))
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(workspace, *command)
    lay_out(workspace, dict.fromkeys(["other", "sub/a b", "sub/private", "sub/new/c"], "two"))
    lay_out(workspace, {".cursorignore": "/sub/private\n"})
    assert context_of(agent, workspace / "sub")["git_repos"][0]["status"] == " M a b\n?? new/\n"
