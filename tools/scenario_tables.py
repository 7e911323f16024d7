"""The tables of docs/scenarios.md, from the fake's docstrings, fields and comments."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, get_args, get_origin

import attrs

from bridge.testing import options, outcome, rules, sdk_options
from bridge.testing.builtin_forms import TOOLS, signature
from bridge.testing.converter import alternatives
from bridge.testing.report import RunRecord
from bridge.testing.scenario import Scenario
from bridge.testing.steps import ScenarioStep, asks, base, faults, output, sdk
from bridge.testing.steps.tools import ToolCall

# A longer list of values is left to the schema.
_MAX_VALUES = 6


def _table(head: str, rows: Iterable[Iterable[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head.split(", "), *rows)]
    return "\n".join([lines[0], "|---" * (head.count(",") + 1) + "|", *lines[1:]])


def _summary(cls: type) -> str:
    return " ".join((inspect.getdoc(cls) or "").split())


def _field(field: Any) -> str:
    """Name a field, with its default and then any other values that it takes."""
    kinds = [kind for kind in alternatives(field.type) if get_origin(kind) is Literal]
    values = [value for kind in kinds for value in get_args(kind)]
    others = [value for value in values if value != field.default and len(values) <= _MAX_VALUES]
    default = field.default
    shown = (
        json.dumps(default).strip('"') if default and isinstance(default, str | int | float) else ""
    )
    inside = "; ".join(filter(None, [shown and f"**{shown}**", ", ".join(others)]))
    return f"`{field.name}` ({inside})" if inside else f"`{field.name}`"


def _fields(cls: type) -> str:
    return ", ".join(map(_field, attrs.fields(cls)))


def _commented(source: str) -> Iterator[tuple[list[str], str]]:
    """Yield each comment of a class or a Literal, with the names that follow it."""
    body = source.partition("\n    def ")[0]
    for comment, rest in re.findall(r"(?m)((?:^    # .*\n)+)((?:^(?!    # ).*\n?)*)", body):
        names = re.findall(r'(?m)^    "?(\w+)[":]', rest)
        yield names, " ".join(comment.replace("    # ", "").split())


def _grouped(cls: type) -> list[tuple[str, str]]:
    fields = attrs.fields_dict(cls)
    return [
        (", ".join(_field(fields[name]) for name in names), comment)
        for names, comment in _commented(inspect.getsource(cls))
    ]


def _keys(parts: dict[str, type]) -> str:
    rows = []
    for path, cls in parts.items():
        grouped = _grouped(cls)
        covered = sum(len(names) for names, _ in _commented(inspect.getsource(cls)))
        if covered < len(attrs.fields(cls)):
            grouped = [(_fields(cls), _summary(cls))]
        rows += [("" if number else path, *row) for number, row in enumerate(grouped)]
    return _table("In, Keys, Meaning", rows)


def _steps() -> str:
    order = {module.__name__: place for place, module in enumerate((output, asks))}
    order |= {module.__name__: place for place, module in enumerate((faults, base, sdk), 3)}
    steps = sorted(ScenarioStep.members.items(), key=lambda item: order.get(item[1].__module__, 2))
    rows = []
    for name, cls in steps:
        rows.append((f"`{name}`", _fields(cls), _summary(cls)))
        if name == "tools":
            rows.append(("", _fields(ToolCall), _summary(ToolCall)))
    return _table("Step, Fields, Effect", rows)


def _rules(name: str, head: str) -> str:
    source = inspect.getsource(rules).partition(f"{name} = Literal[\n")[2].partition("\n]")[0]
    rows = ((", ".join(f"`{n}`" for n in names), text) for names, text in _commented(source))
    return _table(head, rows)


def scenario_tables() -> list[str]:
    file = {"The file": Scenario, "`outcome`": outcome.Outcome, "`user`": outcome.User}
    settings = {
        "`service`": options.Service,
        "`connections`": options.Connections,
        "`listing`": options.Listing,
        "its `rows`": options.ModelRow,
        "`catalogue`": options.Catalogue,
        "its `models`": options.CatalogueRow,
        "their `variants`": options.Variant,
        "`config`": options.Config,
        "`quota`": options.Quota,
        "`auth`": options.Auth,
        "A failure or `reply`": options.ScriptedReply,
    }
    cloud = {
        "`cloud`": options.Cloud,
        "its `script`": options.Beat,
        "its `cuts`": options.StreamCut,
        "its `faults`": options.RouteFault,
    }
    routes = ", ".join(f"`{route}`" for route in get_args(options.Route))
    return [
        _keys(file),
        _steps(),
        " ".join(f"`{name}({signature(name)})`" for name in TOOLS),
        _keys(settings),
        f"{_keys(cloud)}\n\nThe routes are {routes}.",
        _keys({"`sdk`": sdk_options.Sdk, "its `faults`": sdk_options.CallFault}),
        f"{_rules('HardRule', 'Violation, The client must')}\n\n"
        + _rules("SoftRule", "Warning, The client"),
        _table("A run's fields, Content", _grouped(RunRecord)),
    ]
