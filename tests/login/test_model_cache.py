from bridge.model.content import TextPart
from bridge.model.requests import ListModels, Run
from bridge.runtime.runtime import open_runtime
from tests.network.rig import outcome, settings_for, start_run


async def test_a_listed_max_mode_is_the_default_only_for_the_account_that_listed_it(
    backend, tmp_path
):
    fake = backend({"listing": {"rows": [{"id": "m", "max_mode": True}]}})
    environ = {"CURSOR_ACCESS_TOKEN": "one"}
    async with open_runtime(settings_for(fake.url, tmp_path), environ) as runtime:
        assert await outcome(runtime.start(ListModels())) == "completed"
        for token in ("one", "another", "one"):
            environ["CURSOR_ACCESS_TOKEN"] = token
            assert (
                await outcome(runtime.start(Run(prompt=(TextPart("hi"),), model="m")))
                == "completed"
            )
    assert [run["max_mode"] for run in fake.report()["runs"]] == [True, False, True]


async def test_a_cache_that_nests_too_deep_fails_no_run(backend, tmp_path):
    (tmp_path / "models.json").write_text("[" * 200_000)
    settings = settings_for(backend().url, tmp_path)
    async with open_runtime(settings, {"CURSOR_ACCESS_TOKEN": "one"}) as runtime:
        assert await outcome(start_run(runtime)) == "completed"
