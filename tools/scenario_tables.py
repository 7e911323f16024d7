"""The tables of docs/scenarios.md, from the fake's docstrings, fields and comments."""

import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, Literal, get_args, get_origin

import attrs

from bridge.testing import options, outcome, rules, sdk_options
from bridge.testing.converter import alternatives
from bridge.testing.report import RunRecord
from bridge.testing.scenario import Scenario
from bridge.testing.steps import ScenarioStep, asks, base, faults, output, sdk
from bridge.testing.steps.tools import ToolCall

# A longer list of values is left to the schema.
_MAX_VALUES = 6


def _list(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- {names}: {meaning}" for names, meaning in rows)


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
    lines = []
    for path, cls in parts.items():
        covered = sum(len(names) for names, _ in _commented(inspect.getsource(cls)))
        if covered < len(attrs.fields(cls)):
            lines.append(f"- {path} has {_fields(cls)}. {_summary(cls)}")
        else:
            lines += [f"- {path} has:", textwrap.indent(_list(_grouped(cls)), "  ")]
    return "\n".join(lines)


def _steps() -> str:
    """List the steps, each with the first sentence of its docstring. The schema has the rest."""
    order = {module.__name__: place for place, module in enumerate((output, asks))}
    order |= {module.__name__: place for place, module in enumerate((faults, base, sdk), 3)}
    steps = sorted(ScenarioStep.members.items(), key=lambda item: order.get(item[1].__module__, 2))
    lines = []
    for name, cls in steps:
        effect = re.split(r"(?<=\.) ", _summary(cls))[0]
        fields = f" It takes {_fields(cls)}." if attrs.fields(cls) else ""
        lines.append(f"- `{name}`: {effect}{fields}")
        if name == "tools":
            lines.append(f"  Each call may have {_fields(ToolCall)}.")
    return "\n".join(lines)


def _names(literal: Any) -> str:
    return ", ".join(f"`{name}`" for name in get_args(literal))


def scenario_tables() -> list[str]:
    file = {"The file": Scenario, "`outcome`": outcome.Outcome, "`user`": outcome.User}
    settings = {
        "`service`": options.Service,
        "`connections`": options.Connections,
        "`listing`": options.Listing,
        "Each of its `rows`": options.ModelRow,
        "`catalogue`": options.Catalogue,
        "Each of its `models`": options.CatalogueRow,
        "Each of their `variants`": options.Variant,
        "`config`": options.Config,
        "`quota`": options.Quota,
        "`auth`": options.Auth,
        "A failure or `reply`": options.ScriptedReply,
    }
    cloud = {
        "`cloud`": options.Cloud,
        "Each item of its `script`": options.Beat,
        "Each of its `cuts`": options.StreamCut,
        "Each of its `faults`": options.RouteFault,
    }
    return [
        _keys(file),
        _steps(),
        _keys(settings),
        f"{_keys(cloud)}\n\nThe routes are {_names(options.Route)}.",
        _keys({"`sdk`": sdk_options.Sdk, "Each of its `faults`": sdk_options.CallFault}),
        f"- Violations: {_names(rules.HardRule)}.\n- Warnings: {_names(rules.SoftRule)}.",
        _list(_grouped(RunRecord)),
    ]
