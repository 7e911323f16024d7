"""Rewrite the generated types and parts of the manual. With --check, fail if they are stale."""

import argparse
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from bridge.agent.states import ENDINGS, NEXT_PHASE, Phase
from bridge.cli.arguments import shown_default
from bridge.fronts.acp import params as acp
from bridge.fronts.http.table import chat, common, messages, responses
from bridge.fronts.shared.rules import Kinds, Rule, Shape
from bridge.fronts.stdio.typescript import typescript
from bridge.model.run_fields import CLOUD_REFUSES
from bridge.model.settings import declarations

ROOT = Path(__file__).resolve().parent.parent
# So that it also runs as a script.
sys.path.append(str(ROOT))

from tools.scenario_tables import scenario_tables  # noqa: E402 - see above

_FATES = {
    "ignored": "Ignored",
    "refused": "Refused",
    "honoured": "Honoured, with only these values",
    "not sent": "[Refused or left out](serve.md#attachments)",
}


def state_diagram() -> str:
    lines = ["```mermaid", "stateDiagram-v2", f"    [*] --> {Phase.WAITING}: run"]
    endings = {ending for row in ENDINGS.values() for ending in row.values()}
    lines += [f"    {ending.name}: {ending}" for ending in sorted(endings)]
    for phase in Phase:
        causes: dict[str, list[str]] = {}
        for step, target in NEXT_PHASE[phase].items():
            if target is not phase:
                causes.setdefault(target, []).append(step)
        for stop, ending in ENDINGS[phase].items():
            causes.setdefault(ending.name, []).append(stop)
        lines += [f"    {phase} --> {target}: {', '.join(why)}" for target, why in causes.items()]
    return "\n".join([*lines, "```"])


def settings_table(*, of_times: bool) -> str:
    lines = ["| Flag | Default | Meaning |", "|---|---|---|"]
    for setting in declarations():
        if (setting.metavar == "SECONDS") != of_times:
            continue
        notes = [setting.help]
        if setting.fallback_variable:
            notes.append(f"Also `{setting.fallback_variable}`")
        value = "" if of_times else (setting.metavar or "").removesuffix(",...")
        flag = f"{setting.flag} {value}{'…' * setting.repeatable}".strip().replace("|", "\\|")
        default = shown_default(setting)
        lines.append(f"| `{flag}` | {default and f'`{default}`'} | {'. '.join(notes)} |")
    return "\n".join(lines)


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def cloud_fields_table() -> str:
    rows: dict[str, list[str]] = {}
    for name, advice in CLOUD_REFUSES.items():
        rows.setdefault(advice.removesuffix("."), []).append(name)
    lines = [f"| {quoted(names)} | {advice} |" for advice, names in rows.items()]
    return "\n".join(["| Fields | What to do |", "|---|---|", *lines])


def acp_rules(rules: Shape | Kinds, path: str = "") -> Iterator[tuple[str, Rule]]:
    """Yield each rule, named as in the manual. Annotations are the same in all blocks."""
    is_kinds = isinstance(rules, Kinds)
    for name, rule in (rules.kinds if isinstance(rules, Kinds) else rules).items():
        whole = f"{path}[{name}]" if is_kinds else f"{path}.{name}".removeprefix(".")
        if rule.inside:
            yield from acp_rules(rule.inside, name if name == "annotations" else whole)
        else:
            yield whole, rule


def acp_list() -> str:
    """List ACP's parameters, less those that are honoured just as specified."""
    notes: dict[str, dict[str, None]] = {}
    others: dict[str, dict[str, None]] = {"ignored": {}, "refused": {}}
    for shape in (*acp.CLOSED.values(), *acp.OPEN.values()):
        for name, rule in acp_rules(shape):
            if rule.fate != "honoured":
                others[rule.fate][name] = None
            elif rule.note:
                notes.setdefault(rule.note, {})[name] = None
    lines = [f"- **{_FATES[fate]}:** {quoted(names)}." for fate, names in others.items()]
    return "\n".join(lines + [f"- {quoted(names)}: {note}." for note, names in notes.items()])


def named_rules(rules: Shape | Kinds, path: str, seen: list[Kinds]) -> Iterator[tuple[str, Rule]]:
    """Yield each rule, named as in the manual. Kinds that recur are listed at their first place."""
    if isinstance(rules, Kinds):
        if rules in seen:
            return
        seen.append(rules)
        yield from named_rules(rules.common, path, seen)
        # A kind is named by its holder alone, or the names would fill the page.
        holder = path if path.endswith(".source") else path.rpartition(".")[2]
        members = {f"{holder}[{kind}]": rule for kind, rule in rules.kinds.items()}
    else:
        members = {f"{path}.{name}".removeprefix("."): rule for name, rule in rules.items()}
    for name, rule in members.items():
        if rule.note or rule.only or not rule.inside:
            yield name, rule
        if rule.inside:
            yield from named_rules(rule.inside, name, seen)


def short_name(name: str) -> str:
    """Return the end of a field's name, which is the same for every version of a tool."""
    unversioned = re.sub(r"\[web_search(_preview)?[_\d]*\]", "[web_search*]", name)
    return ".".join(unversioned.split(".")[-2:])


def fields_section(title: str, rules: Shape) -> str:
    """List what is not simply honoured. A refusal gives its own reason when it happens."""
    groups: dict[str, dict[str, None]] = {label: {} for label in _FATES.values()}
    for name, rule in named_rules(rules, "", []):
        if rule.fate != "honoured" or rule.only:
            values = ", ".join(f"`{json.dumps(value)}`" for value in rule.only or ())
            entry = f"`{short_name(name)}`" + (values and f" ({values})")
            groups[_FATES[rule.fate]][entry] = None
    lines = [f"- **{label}:** {', '.join(names)}." for label, names in groups.items() if names]
    return "\n".join([f"## {title}", "", *lines])


def field_sections() -> str:
    sections = {
        "Chat Completions": chat.REQUEST,
        "Responses": responses.REQUEST,
        "Messages": messages.REQUEST,
        "Headers": common.HEADERS,
        "Query parameters": common.QUERY,
    }
    return "\n\n".join(fields_section(title, rules) for title, rules in sections.items())


def with_parts(name: str, parts: list[str]) -> str:
    page = (ROOT / name).read_text(encoding="utf-8")
    first, *rest = re.split(r"(?s)<!-- generated -->\n.*?<!-- end -->", page)
    marked = (f"<!-- generated -->\n{part}\n<!-- end -->" for part in parts)
    return first + "".join(part + after for part, after in zip(marked, rest, strict=True))


def generated_files() -> dict[str, str]:
    parts = {
        "bridge/protocol.md": [cloud_fields_table(), state_diagram()],
        "docs/acp.md": [acp_list()],
        "docs/settings.md": [settings_table(of_times=False), settings_table(of_times=True)],
        "docs/scenarios.md": scenario_tables(),
        "docs/serve-fields.md": [field_sections()],
    }
    pages = {name: with_parts(name, each) for name, each in parts.items()}
    return pages | {"hosts/node/protocol.d.ts": typescript()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    for name, wanted in generated_files().items():
        path = ROOT / name
        if not path.exists() or path.read_text(encoding="utf-8") != wanted:
            if check:
                sys.exit(f"{name}: out of date. Run tools/generate_docs.py.")
            path.write_text(wanted, encoding="utf-8")


if __name__ == "__main__":
    main()
