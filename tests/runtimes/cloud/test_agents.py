"""Agents and artifacts, over stdio and at a terminal."""

import json
import urllib.error
import urllib.request

import pytest

from tests.runtimes.cloud.kit import ENVIRONMENT, EXAMPLE, REPO, refusal, run, runs_of, start
from tests.support.host import clean_environment


def test_the_list_follows_its_pages(simulate_cloud):
    host = simulate_cloud({"cloud": {"agents": 25, "page_size": 10}})

    def listed(**fields):
        result = host.request("cloud_list", **fields).end["result"]
        return len({agent["agent"] for agent in result["agents"]}), "truncated" in result

    assert [listed(), listed(limit=12), listed(limit=25)] == [(25, False), (12, True), (25, False)]
    host.request("cloud_archive", agent=EXAMPLE)
    assert listed(include_archived=False) == (24, False)
    assert listed(pr_url=f"{REPO}/pull/1&limit=1") == (0, False)


def test_an_agent_is_read_cancelled_archived_and_deleted(host, scripted):
    own = run(host, cloud={"repos": [{"url": REPO}], "auto_create_pr": True})[0]["agent"]

    def ask(kind, agent=own):
        return host.request(f"cloud_{kind}", agent=agent).end

    shown = ask("get")["result"]
    assert (shown["status"], shown["run"]["status"]) == ("idle", "finished")
    assert shown["branches"][0]["pr_url"] == f"{REPO}/pull/1"
    ask("archive")
    assert "Unarchive" in run(host, cloud={"agent": own}).end["error"]["message"]
    ask("unarchive")
    lost = {"route": "delete", "times": 1, "performed": True, "drop": True}
    prompt = scripted(script=[{"hold": True}], faults=[lost])
    request = start(host, prompt, cloud={"agent": own})
    host.expect("started", request)
    assert [ask("cancel")["result"]["cancelled"] for _ in range(2)] == [True, False]
    assert host.finish(request).outcome == "cancelled"
    assert ask("delete")["result"] == {"agent": own}
    assert [ask(kind)["error"]["code"] for kind in ("get", "delete")] == ["not_found"] * 2
    assert ask("delete", "../me")["error"]["code"] == "invalid_request"


def test_a_delete_that_was_only_put_off_does_not_take_credit_for_a_missing_agent(world, scripted):
    replies = (refusal(429, "rate_limit_exceeded", times=1), refusal(404, "agent_not_found"))
    faults = [{"route": "delete", "times": n, "reply": r} for n, r in enumerate(replies, 1)]
    agent = run(world, scripted(faults=faults))[0]["agent"]
    assert world.request("cloud_delete", agent=agent).outcome == "not_found"


def files_in(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_text("utf-8") for file in files}


def test_artifacts_are_downloaded_without_the_key_or_extra_headers(fake, host, scripted, tmp_path):
    folder = tmp_path / "out"
    artifacts = {"artifacts/a b&c#.txt": "one", "artifacts/deep/sn\u00f8": "two"}
    agent = run(host, scripted(artifacts=artifacts))[0]["agent"]
    listed = host.request("cloud_artifacts", agent=agent).end["result"]["artifacts"]
    assert [(row["path"], row["size"]) for row in listed] == [(path, 3) for path in artifacts]

    def download(**fields):
        return host.request("cloud_download", agent=agent, **{"folder": str(folder), **fields})

    assert len(download().end["result"]["files"]) == 2
    assert files_in(folder) == {"a b&c#.txt": "one", "deep/sn\u00f8": "two"}
    assert "exists" in download().end["error"]["message"]
    assert download(path=listed[0]["path"], overwrite=True).outcome == "completed"
    error = download(path="artifacts/none").end["error"]
    assert (error["code"], "cloud artifacts" in error["message"]) == ("not_found", True)
    assert download(folder="relative").outcome == "invalid_request"
    assert download(folder=str(folder / "a b&c#.txt")).outcome == "storage_error"
    # A key would be a violation, which fails the test by itself.
    fetches = [seen for seen in fake.report()["requests"] if f"/storage/{agent}" in seen["path"]]
    assert {"x-gateway" in seen["headers"] for seen in fetches} == {False}
    calls = [seen for seen in fake.report()["requests"] if f"/agents/{agent}" in seen["path"]]
    assert {"x-gateway" in seen["headers"] for seen in calls} == {True}


def test_a_download_writes_only_whole_files_and_only_in_its_folder(host, scripted, tmp_path):
    root = tmp_path / "root"
    folder = root / "out"
    folder.mkdir(parents=True)
    (folder / "link").symlink_to(root)

    def outcome(**cloud):
        agent = run(host, scripted(**cloud))[0]["agent"]
        return host.request("cloud_download", agent=agent, folder=str(folder)).outcome

    for path in ("artifacts/../x", str(root / "x"), "artifacts/link/x", "artifacts/..\\x"):
        assert outcome(artifacts={"artifacts/fine": "a", path: "b"}) == "invalid_request"
    assert outcome(artifacts={"artifacts/same": "a", "same": "b"}) == "invalid_request"
    assert outcome(storage_url=f"file://{root}") == "protocol_error"
    assert outcome(faults=[{"route": "storage", "drop": True}]) == "connection_lost"
    assert outcome(faults=[{"route": "storage", "reply": refusal(403, "x")}]) == "upstream_error"
    assert files_in(root) == {}


def limited(route, skip, **more):
    return {"route": route, "skip": skip, "reply": refusal(429, "rate_limit_exceeded"), **more}


def limited_for(seconds, route, skip):
    reply = refusal(429, "rate_limit_exceeded", headers={"retry-after": str(seconds)})
    return limited(route, skip, times=1, reply=reply)


MANY = {f"artifacts/{number}": str(number) for number in range(25)}


@pytest.mark.parametrize(
    "fault",
    [
        limited_for(60, "link", 20),
        limited("link", 20, times=10),
        {"route": "storage", "skip": 20, "times": 1, "drop": True},
    ],
)
def test_a_download_waits_a_rate_limit_or_a_hiccup_out(world, scripted, tmp_path, fault):
    agent = run(world, scripted(artifacts=MANY, faults=[fault]))[0]["agent"]
    events = world.request("cloud_download", agent=agent, folder=str(tmp_path / "out"))
    assert (events.outcome, set(events.notices)) == ("completed", {"retrying"})
    assert files_in(tmp_path / "out") == {str(number): str(number) for number in range(25)}


def test_a_failed_download_leaves_nothing_in_the_way_of_its_retry(world, scripted, tmp_path):
    agent = run(world, scripted(artifacts=MANY, faults=[limited_for(900, "link", 20)]))[0]["agent"]
    fields = {"agent": agent, "folder": str(tmp_path / "out")}
    assert world.request("cloud_download", **fields).end["error"]["retry_after"] == 900
    assert files_in(tmp_path / "out") == {}
    world.advance(900)
    assert len(world.request("cloud_download", **fields).end["result"]["files"]) == 25


def test_a_file_that_appears_during_a_download_stays(world, scripted, tmp_path):
    agent = run(world, scripted(faults=[limited_for(60, "link", 0)]))[0]["agent"]
    request = world.start("cloud_download", agent=agent, folder=str(tmp_path / "out"))
    world.expect("notice", request)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").write_text("mine")
    assert "exists" in world.finish(request).end["error"]["message"]
    assert files_in(tmp_path / "out") == {"notes.txt": "mine"}


def test_a_long_list_waits_a_rate_limit_out(simulate_cloud):
    cloud = {"agents": 25, "page_size": 10, "faults": [limited_for(60, "list", 1)]}
    assert len(simulate_cloud({"cloud": cloud}).request("cloud_list").end["result"]["agents"]) == 25


def test_a_list_of_artifacts_at_the_services_bound_says_so(host, scripted):
    agent = run(host, scripted(artifacts={f"artifacts/{n}": "" for n in range(100)}))[0]["agent"]
    assert host.request("cloud_artifacts", agent=agent).end["result"]["truncated"] is True


def test_a_person_asks_and_manages_from_a_terminal(
    backend, command, in_process, tmp_path, monkeypatch
):
    fake, variables = backend(), ENVIRONMENT | {"NPM_TOKEN": "abc"}
    environment = clean_environment(tmp_path, CARET_BRIDGE_CLOUD_ENDPOINT=fake.url, **variables)
    monkeypatch.chdir(tmp_path)

    def streamed(*arguments, status=0):
        """These take over the standard streams, so they need a process."""
        done = command(fake, *arguments, env=variables)
        assert done.returncode == status, done.stderr
        return done.stdout.decode(), done.stderr.decode()

    def call(*arguments, status=0):
        done = in_process(*arguments, env=environment)
        assert done.returncode == status, done.stderr
        return done.stdout, done.stderr

    answer, told = streamed(
        "ask", "--cloud", "--repo", f"{REPO}#dev", "--pr", "--env", "NPM_TOKEN", "hi"
    )
    agent = json.loads(call("cloud", "list", "--json")[0])["agents"][0]
    assert answer.endswith("You said: hi\n")
    assert agent["url"] in told
    assert f"{REPO}/pull/1" in told
    body = runs_of(fake, agent["agent"])[0]["body"]
    assert (body["repos"][0]["startingRef"], list(body["envVars"])) == ("dev", ["NPM_TOKEN"])
    assert streamed("cloud", "attach", agent["url"])[0] == answer
    assert [line[:3] for line in call("cloud")[0].splitlines()] == ["bc-", "bc-"]
    assert "finished" in call("cloud", "get", EXAMPLE)[0]
    assert call("cloud", "download", EXAMPLE, "--to", "out")[0] == f"{tmp_path}/out/notes.txt\n"
    assert "not_found" in call("cloud", "delete", "bc-unknown", status=1)[1]
    # The URL is all that `ask` has shown, so it must do for an id.
    follow_up = ("ask", "--cloud", "--agent", f"{agent['url']}?tab=diff")
    refused = streamed(*follow_up, "--system", "x", "hi", status=1)[1]
    assert refused.startswith("caret-bridge: invalid_request: system:")
    assert "needs --cloud" in streamed("ask", "--repo", REPO, "hi", status=2)[1]
    assert "does not use it" in streamed("ask", "--cloud", "--allow", "write", "hi", status=2)[1]
    assert "ref is empty" in streamed("ask", "--cloud", "--repo", f"{REPO}#", "hi", status=1)[1]
    assert "--json" in call("cloud", "--json", "attach", EXAMPLE, status=2)[1]
    assert "pr_url: empty" in call("cloud", "list", "--pr-url", "", status=2)[1]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ({}, "prompt"),
        ({"prompt": {"text": "a"}, "name": None}, "null"),
        ({"prompt": {"text": "a"}, "branchName": "b"}, "unknown key"),
        ({"prompt": {"text": "a"}, "agentId": EXAMPLE, "envVars": {"A": "1"}}, "excludes"),
        ({"prompt": {"text": "a"}, "mcpServers": {}}, "a list"),
        (
            {"prompt": {"text": "a"}, "model": {"id": "m", "params": [{"id": "f", "value": True}]}},
            "string",
        ),
    ],
)
def test_the_fake_refuses_a_body_that_the_api_would(backend, body, problem):
    fake = backend(allow_violations=True)
    headers = {"authorization": "Bearer k", "content-type": "application/json"}
    request = urllib.request.Request(f"{fake.url}/v1/agents", json.dumps(body).encode(), headers)
    with pytest.raises(urllib.error.HTTPError, match="400") as refused:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    refused.value.close()
    assert problem in fake.report()["violations"][0]["message"]


def test_an_agents_conversation_is_not_compacted(host):
    assert run(host, conversation="c").outcome == "completed"
    refused = host.request("conversation_compact", conversation="c").end["error"]
    assert "keeps its own context" in refused["message"]
