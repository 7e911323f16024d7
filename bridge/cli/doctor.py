"""`caret-bridge doctor`: a report that is safe to paste into a bug."""

import argparse
import platform
import re
import ssl
import textwrap
from contextlib import suppress
from pathlib import Path

import trio

from bridge import __version__
from bridge.cli.terminal import give_up_stdout, printable, say
from bridge.cli.wiring import Opening, run_command
from bridge.model.endpoint import Endpoint
from bridge.model.json_text import encode_json, to_json, whole_unicode
from bridge.model.requests import AUTO_MODEL
from bridge.model.settings import Settings, declarations
from bridge.runtime.checkup import Checkup
from bridge.transport.probe import Finding

_WIDTH = 100
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+(\.[\w-]+)+")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--turn",
        action="store_true",
        help="Also run a small turn with a tool, and a follow-up. They count against the quota",
    )
    parser.add_argument("--model", default=AUTO_MODEL, help="For --turn (default: auto)")
    parser.add_argument("--json", action="store_true", help="Print the report as JSON")


def _changed_settings(settings: Settings) -> list[str]:
    """Free text, such as a header's value or a path, is left out."""
    shown = []
    for setting in declarations():
        value = getattr(settings, setting.name)
        if value == setting.default:
            continue
        if isinstance(value, Endpoint):
            shown.append(f"{setting.flag} {value.scheme}://{value.authority}")
        elif setting.name == "quirk":
            shown.append(f"{setting.flag} {','.join(value)}")
        elif isinstance(value, int | float) or setting.name in ("transport", "client_version"):
            shown.append(
                f"{setting.flag} {str(value).lower()}" if setting.metavar else setting.flag
            )
        else:
            shown.append(f"{setting.flag} (set)")
    return shown


def _impersonal(text: str) -> str:
    with suppress(RuntimeError):
        if (home := Path.home()).name:
            text = text.replace(str(home), "~")
    return printable(whole_unicode(_EMAIL.sub("[email]", text)))


def _row(finding: Finding) -> str:
    head = f"{'FAILED' if finding.status == 'failed' else finding.status:<9}{finding.check:<15}"
    return textwrap.fill(
        finding.detail,
        _WIDTH,
        initial_indent=head,
        subsequent_indent=" " * len(head),
        break_long_words=False,
        break_on_hyphens=False,
    )


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    system += f", {' '.join(ssl.OPENSSL_VERSION.split()[:2])}"
    changed, scope = _changed_settings(settings), trio.CancelScope()
    findings: list[Finding] = []

    def show(text: str) -> None:
        try:
            say(text)
        except OSError as error:
            give_up_stdout(error)
            scope.cancel()

    def report(finding: Finding) -> None:
        findings.append(Finding(finding.check, finding.status, _impersonal(finding.detail)))
        if not arguments.json:
            show(_row(findings[-1]))

    async def examine(opening: Opening) -> int:
        if not arguments.json:
            show(f"caret-bridge {__version__} on {system}")
            show(f"Settings: {' '.join(changed) or 'the defaults'}\n")
        model = whole_unicode(arguments.model) or AUTO_MODEL
        async with opening as runtime:
            with scope:
                await Checkup(runtime, report).run(turn_with=model if arguments.turn else None)
        if scope.cancelled_caught:
            return 1
        failures = [finding.check for finding in findings if finding.status == "failed"]
        if arguments.json:
            about = {"ok": not failures, "version": __version__, "system": system}
            show(encode_json({**about, "settings": changed, "checks": [*map(to_json, findings)]}))
        else:
            show(f"\nFailed: {', '.join(failures)}." if failures else "\nNo check failed.")
        return int(bool(failures) or scope.cancel_called)

    return run_command(settings, examine, scope.cancel)
