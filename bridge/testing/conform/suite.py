"""Chooses the scenarios, and plays several at a time."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from bridge.testing.conform.trial import Result, try_scenario
from bridge.testing.scenario import Scenario, ScenarioError, load_scenario, scenario_names

# A command cannot be told to put other fields in its run. Without these it is still judged.
_OPTIONAL_FIELDS = {"tools", "builtin_tools", "workspace"}
_MAX_AT_ONCE = 8
_ASTRAY = (
    "It was not started again, since it gave an answer that did not come from the fake, and may be "
    "using the real service. It must pass its environment on to the host."
)


def _obstacle(scenario: Scenario) -> str | None:
    if scenario.outcome is None:
        return 'it declares no "outcome", such as {"status": "completed"}'
    if scenario.outcome.status == "cancelled":
        return "the user of conform never cancels"
    if needed := scenario.run.keys() - _OPTIONAL_FIELDS:
        return f"its run needs {', '.join(sorted(needed))}, and a command is given only a prompt"
    if scenario.auth.check_tokens:
        return "it refuses the made-up token"
    return "it is for the SDK runtime" if scenario.sdk != Scenario().sdk else None


def chosen(only: Sequence[str] = ()) -> dict[str, Scenario]:
    """Load these names, files and folders, or all that fit of the package. Raises ScenarioError."""
    packaged = scenario_names()
    if not only:
        loaded = {name: load_scenario(name) for name in packaged}
        return {name: scenario for name, scenario in loaded.items() if not _obstacle(scenario)}
    sources = []
    for each in only:
        is_folder = each not in packaged and os.path.isdir(each)  # noqa: PTH112 - it never raises
        files = sorted(map(str, Path(each).glob("*.json"))) if is_folder else [each]
        if not files:
            raise ScenarioError(f"{each}: the folder has no .json file")
        sources += files
    scenarios = {source: load_scenario(source) for source in sources}
    for source, scenario in scenarios.items():
        if obstacle := _obstacle(scenario):
            raise ScenarioError(f"{source} cannot be judged: {obstacle}")
    return scenarios


def _anchored(word: str) -> str:
    """Make a relative path absolute, since the command runs in an empty workspace.

    A bare word is left alone, even if a file has that name: it may be a subcommand. So is the
    current folder, which a host would take for its workspace.
    """
    if os.path.normpath(word) == os.curdir:
        return word
    has_folder = "/" in word or os.sep in word
    is_path = os.path.exists(word) if has_folder else "." in word and os.path.isfile(word)  # noqa: PTH110, PTH113
    return os.path.join(Path.cwd(), word) if is_path else word  # noqa: PTH118 - keeps a last slash


async def run_suite(
    scenarios: dict[str, Scenario],
    command: Sequence[str],
    time_limit: float,
    on_result: Callable[[str, Result], None],
) -> None:
    """Judge the command by each scenario. The results are given in the scenarios' order."""
    command = [_anchored(word) for word in command]
    waiting, untold, results = iter(scenarios), list(scenarios), dict[str, Result]()
    is_known, is_astray = trio.Event(), False

    async def work() -> None:
        nonlocal is_astray
        for source in waiting:
            scenario = scenarios[source]
            if is_astray:
                result = Result(scenario, "not_run", _ASTRAY, "The fake's answer", "", 0)
            else:
                result = await try_scenario(scenario, command, time_limit, is_known.set)
            is_astray |= result.is_astray and not is_known.is_set()
            results[source] = result
            is_known.set()
            while untold and untold[0] in results:
                on_result(untold[0], results.pop(untold[0]))
                del untold[0]

    async with trio.open_nursery() as workers:
        # The first goes alone, until it is known where the command sends its prompt.
        workers.start_soon(work)
        await is_known.wait()
        # More than there are cores, as many scenarios only wait.
        for _ in range(min((os.cpu_count() or 1) + 2, _MAX_AT_ONCE) - 1):
            workers.start_soon(work)
