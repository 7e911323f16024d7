"""Scenarios: reading one by its name or path, and choosing the one for each run."""

import codecs
import contextlib
import functools
import hashlib
import json
import re
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import attrs
from cachetools import FIFOCache

from bridge.testing import chaos
from bridge.testing.call import RunCall
from bridge.testing.converter import ScenarioError, need, read, refuse_unused, suggestion
from bridge.testing.options import (
    Auth,
    Catalogue,
    Cloud,
    Config,
    Connections,
    Listing,
    Quota,
    Service,
)
from bridge.testing.outcome import Outcome, User
from bridge.testing.report import KEPT_ENTRIES, RefusalError
from bridge.testing.sdk_options import Sdk
from bridge.testing.steps import ScenarioStep
from bridge.testing.wire import refuse_constant

__all__ = ["Scenario", "ScenarioError", "load_scenario", "parse_scenario", "scenario_names"]

MAX_FILE_BYTES = 256 << 20
_NAME = re.compile(r"\w[\w-]{0,99}", re.ASCII)
_CHAOS = re.compile(r"chaos:([0-9]{1,18})")
_MARKER = re.compile(r"\[\[scenario:\s*([^]\s]{1,200})\s*]]")


@attrs.frozen
class Scenario:
    """A script for the fake, with its settings. A run that outlasts the steps ends normally."""

    # For reports and `--list`. The name defaults to the file's.
    name: str = "custom"
    description: str = ""
    # How a right client ends the run.
    outcome: Outcome | None = None
    # Fields that a host's `run` needs for that outcome, such as `tools`.
    run: dict[str, Any] = attrs.Factory(dict)
    # What the user types.
    user: User = attrs.Factory(User)
    # The script, in place of the default scenario's. `chaos` draws each run's from a seed.
    steps: tuple[ScenarioStep, ...] | None = None
    chaos: bool = False
    # The settings of the service.
    connections: Connections = attrs.Factory(Connections)
    service: Service = attrs.Factory(Service)
    listing: Listing = attrs.Factory(Listing)
    catalogue: Catalogue = attrs.Factory(Catalogue)
    config: Config = attrs.Factory(Config)
    quota: Quota = attrs.Factory(Quota)
    auth: Auth = attrs.Factory(Auth)
    cloud: Cloud = attrs.Factory(Cloud)
    sdk: Sdk = attrs.Factory(Sdk)

    def __attrs_post_init__(self) -> None:
        refuse_unused(self, self.chaos, 'beside "chaos"', "steps")

    def backend_settings(self) -> dict[str, object]:
        """Return, by name, what concerns the whole backend. A marker comes too late for these."""
        parts = ("connections", "listing", "catalogue", "config", "quota", "auth")
        return {name: getattr(self, name) for name in parts} | {
            "cloud.agents": self.cloud.agents,
            "cloud.page_size": self.cloud.page_size,
            "cloud.faults": [one for one in self.cloud.faults if one.route in ("list", "models")],
            "sdk": self.sdk.of_the_process(),
        }

    def unmet_settings(self, backend: "Scenario") -> list[str]:
        """Name the backend settings that this scenario makes, and that `backend` does not."""
        usual, actual = Scenario().backend_settings(), backend.backend_settings()
        own = self.backend_settings()
        return [name for name in own if own[name] not in (usual[name], actual[name])]

    @property
    def works_by_marker(self) -> bool:
        return not self.unmet_settings(Scenario())


@contextlib.contextmanager
def _naming(source: str) -> Iterator[None]:
    """Raise any mistake as a ScenarioError that starts with the name of its file."""
    try:
        yield
    except (ScenarioError, ValueError) as error:
        raise ScenarioError(f"{source}: {error}") from None
    except RecursionError:
        raise ScenarioError(f"{source}: it is nested too deeply") from None


def parse_scenario(obj: Any, source: str = "scenario", name: str = "custom") -> Scenario:
    """Read a scenario, or a bare list of steps, from parsed JSON."""
    with _naming(source):
        if isinstance(obj, list):
            return Scenario(name=name, steps=read(tuple[ScenarioStep, ...], obj))
        if isinstance(obj, dict):
            obj = {"name": name} | {key: item for key, item in obj.items() if key != "$schema"}
        scenario: Scenario = read(Scenario, obj)
    return scenario


def load_scenario(name_or_path: str, folder: Path | None = None) -> Scenario:
    """Load a scenario of the package or of `folder` by its name, or any file by its path."""
    source, obj = scenario_json(name_or_path, folder)
    return parse_scenario(obj, source, Path(name_or_path).stem)


_packaged = functools.cache(load_scenario)


def named_scenario(name: str, folder: Path | None = None) -> Scenario:
    """Load the scenario that a prompt's marker names. The name is never taken for a path."""
    if not (_CHAOS.fullmatch(name) or name in scenario_names(folder)):
        raise _unknown(name, folder)
    if folder is None and not _CHAOS.fullmatch(name):
        return _packaged(name)
    return load_scenario(name, folder)


@functools.cache
def _packaged_files() -> dict[str, Any]:
    files = resources.files("bridge.testing").joinpath("scenarios").iterdir()
    return {file.name.removesuffix(".json"): file for file in files if file.name.endswith(".json")}


def _files(folder: Path | None) -> dict[str, Any]:
    own = {f.stem: f for f in folder.glob("*.json") if _NAME.fullmatch(f.stem)} if folder else {}
    return _packaged_files() | own


def scenario_names(folder: Path | None = None) -> list[str]:
    return sorted(_files(folder))


def _unknown(name: str, folder: Path | None) -> ScenarioError:
    hint = suggestion(name, scenario_names(folder))
    if name.startswith("chaos:"):
        hint = "a seed is a whole number, as in chaos:7"
    elif not hint.endswith("?"):
        hint = "`caret-bridge fake-backend --list` shows the names"
    return ScenarioError(f'there is no scenario "{name[:100]}"; {hint}')


def scenario_json(name_or_path: str, folder: Path | None = None) -> tuple[str, Any]:
    """Return where a scenario comes from, and its JSON."""
    if seeded := _CHAOS.fullmatch(name_or_path):
        return name_or_path, chaos.plan(int(seeded[1]))
    file = _files(folder).get(name_or_path) or Path(name_or_path)
    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        if _NAME.fullmatch(name_or_path) or name_or_path.startswith("chaos:"):
            raise _unknown(name_or_path, folder) from None
        reason = getattr(error, "strerror", None) or error
        raise ScenarioError(f"{file}: cannot be read: {reason}") from None
    with _naming(str(file)):
        return str(file), _parse_json(data)


def _parse_json(data: bytes) -> Any:
    need(len(data) <= MAX_FILE_BYTES, f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    need(data.removeprefix(codecs.BOM_UTF8).strip(), "the file is empty")
    try:
        # Given bytes, json tells UTF-8, UTF-16 and UTF-32 apart, with or without a BOM.
        return json.loads(data, object_pairs_hook=_without_repeats, parse_constant=refuse_constant)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"{where}: not JSON: {_explained(error)}") from None


def _explained(error: json.JSONDecodeError) -> str:
    before, found = error.doc[: error.pos].rstrip()[-1:], error.doc[error.pos : error.pos + 1]
    if found in ("/", "#"):
        return 'JSON has no comments; use "description"'
    if before == "," and found in ("]", "}"):
        return "remove the comma before this bracket"
    if found and found in "'\u2018\u2019\u201c\u201d":
        return 'strings take straight double quotes (")'
    return error.msg


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in pairs:
        need(key not in merged, f'the key "{key}" appears twice in one object')
        merged[key] = value
    return merged


class Director:
    """Chooses each run's scenario, and counts attempts at a turn. Its FakeBackend owns it."""

    def __init__(self, scenario: Scenario, seed: int, folder: Path | None) -> None:
        self.scenario = scenario
        self._next_seed = seed
        self._folder = folder
        self._attempts: FIFOCache[bytes, int] = FIFOCache(KEPT_ENTRIES)
        self._first_conversations: FIFOCache[str, str | None] = FIFOCache(KEPT_ENTRIES)
        self._marked_conversations: FIFOCache[bytes, str] = FIFOCache(KEPT_ENTRIES)

    def choose(self, prompt: str | None, conversation_id: str) -> Scenario:
        """Return the scenario of the last marker, as a prompt may hold earlier turns too."""
        conversation = hashlib.sha256(conversation_id.encode()).digest()
        markers = _MARKER.findall(prompt or "")
        if markers:
            self._marked_conversations[conversation] = markers[-1]
        elif prompt is None and conversation in self._marked_conversations:
            # A resume has no prompt, and belongs to the turn that had one.
            markers = [self._marked_conversations[conversation]]
        try:
            scenario = self._marked(markers[-1]) if markers else self.scenario
            if scenario.chaos:
                self._next_seed += 1
                drawn = named_scenario(f"chaos:{self._next_seed - 1}")
                return attrs.evolve(drawn, service=scenario.service, cloud=scenario.cloud)
        except ScenarioError as error:
            raise RefusalError("invalid_argument", f"fake backend: {error}") from None
        return scenario

    def _marked(self, name: str) -> Scenario:
        scenario = named_scenario(name, self._folder)
        if unmet := ", ".join(scenario.unmet_settings(self.scenario)):
            # Played without its fault, it would let a test pass for nothing.
            advice = f"start with --scenario {name}"
            raise ScenarioError(f'"{name}" sets {unmet}, which a marker cannot change: {advice}')
        return scenario

    def begin(self, call: RunCall) -> None:
        """Number the attempt: runs with one scenario and prompt are attempts until a turn ends."""
        record, key = call.record, _turn_key(call)
        record.attempt = self._attempts.get(key, 0) + 1
        self._attempts[key] = record.attempt
        name = record.scenario or ""
        first = self._first_conversations.get(name, record.conversation_id)
        self._first_conversations[name] = first
        call.is_first_conversation = record.conversation_id == first

    def turn_ended(self, call: RunCall) -> None:
        self._attempts.pop(_turn_key(call), None)


def _turn_key(call: RunCall) -> bytes:
    return hashlib.sha256(f"{call.record.scenario}\n{call.request.prompt}".encode()).digest()
