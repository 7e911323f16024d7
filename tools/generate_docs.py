"""Rewrite the generated types and parts of the manual. With --check, fail if they are stale."""

import argparse
import re
import sys
from pathlib import Path

from bridge.agent.states import ENDINGS, NEXT_PHASE, Phase
from bridge.cli.settings import shown_default
from bridge.fronts.stdio.schema import protocol_schema
from bridge.fronts.stdio.typescript import typescript
from bridge.model.settings import declarations

ROOT = Path(__file__).resolve().parent.parent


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


def settings_table() -> str:
    lines = ["| Flag | Default | Meaning |", "|---|---|---|"]
    for setting in declarations():
        notes = [setting.help]
        notes += ["Repeatable"] * setting.repeatable
        notes += [f"Also `{setting.fallback_variable}`"] * bool(setting.fallback_variable)
        flag = f"{setting.flag} {setting.metavar or ''}".strip().replace("|", "\\|")
        default = shown_default(setting)
        lines.append(f"| `{flag}` | {default and f'`{default}`'} | {'. '.join(notes)} |")
    return "\n".join(lines)


def with_part(name: str, part: str) -> str:
    page = (ROOT / name).read_text(encoding="utf-8")
    before, _, after = re.split(r"(?s)(?<=<!-- generated -->\n)(.*)(?=<!-- end -->)", page)
    return f"{before}{part}\n{after}"


def generated_files() -> dict[str, str]:
    parts = {"bridge/protocol.md": state_diagram(), "docs/settings.md": settings_table()}
    pages = {name: with_part(name, part) for name, part in parts.items()}
    return pages | {"hosts/node/protocol.d.ts": typescript(protocol_schema())}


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
