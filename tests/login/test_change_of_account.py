from bridge.model.content import TextPart
from bridge.model.requests import ListModels, Run
from bridge.runtime.runtime import open_runtime
from tests.network.rig import outcome, settings_for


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
