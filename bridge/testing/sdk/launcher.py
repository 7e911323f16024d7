"""Writes the launcher of the fake, which a bridge takes for Cursor's program."""

import json
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from bridge.programs import own_program
from bridge.testing.scenario import parse_scenario, scenario_json
from bridge.testing.sdk import chaos
from bridge.testing.sdk.journal import JOURNAL
from bridge.testing.sdk.script import script_of

SETUP = "setup.json"


def write_launcher(
    scenario: str | dict[str, Any] | list[Any],
    folder: Path,
    *,
    scenario_dir: Path | None = None,
    seed: int = 0,
    report: bool = True,
) -> Path:
    """Write a program for `--sdk-bridge` into `folder`, and return its path.

    The scenario is a name, a path or JSON. One that cannot be read, or has no meaning on this
    runtime, raises ScenarioError. With `report`, `journal.read_report(folder)` tells what the
    program saw, from a file that grows with each call. The program ends if its folder is removed.
    """
    source, name, content = "scenario", "custom", scenario
    if isinstance(scenario, str):
        (source, content), name = scenario_json(scenario, scenario_dir), Path(scenario).stem
    if seeded := re.fullmatch(r"chaos:(\d+)", name):
        content = chaos.plan(int(seeded[1]))
    script_of(parse_scenario(content, source, name))
    folder = folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    markers = scenario_dir and str(scenario_dir.absolute())
    setup = {"scenario": content, "name": name, "scenario_dir": markers, "seed": seed}
    (folder / SETUP).write_text(json.dumps(setup), encoding="utf-8")
    if report:
        (folder / JOURNAL).touch()
    words = [*own_program("fake-sdk"), str(folder)]
    if sys.platform == "win32":
        path = folder / "cursor-sdk-bridge.cmd"
        quoted = " ".join('"' + word.replace("%", "%%") + '"' for word in words)
        path.write_text(f"@chcp 65001 >nul\n@{quoted} %*\n", encoding="utf-8")
    else:
        path = folder / "cursor-sdk-bridge"
        # No exec: as with the real one, a signal to the launcher does not reach the server.
        text = f'#!/bin/sh\n{shlex.join(words)} "$@"\nexit $?\n'
        path.write_text(text, encoding="utf-8", errors="surrogateescape")
        path.chmod(0o700)
    return path
