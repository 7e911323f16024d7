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
from bridge.cli.arguments import UsageError
from bridge.cli.output import give_up_stdout, printable, say, tell
from bridge.cli.wiring import Opening, run_command
from bridge.core.bridge import Bridge
from bridge.core.doctor import Checkup
from bridge.model.content import JsonObject
from bridge.model.endpoint import Endpoint
from bridge.model.failure import FailureError
from bridge.model.json_text import encode_json, to_json, whole_unicode
from bridge.model.requests import AUTO_MODEL, Finding, Probe
from bridge.model.settings import GRANTS, Settings, declarations
from bridge.system.files import usual_settings_file

_WIDTH = 100
_SHOWN_WHOLE = ("runtime", "transport", "client_version", "model", "mode", "sandbox")
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+(\.[\w-]+)+")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    turns = parser.add_mutually_exclusive_group()
    turns.add_argument(
        "--turn",
        action="store_true",
        help="Also run a small turn with a tool, and a follow-up. They count against the quota",
    )
    turns.add_argument(
        "--probe",
        action="store_true",
        help="Also find the form of run that the account needs, in a dozen or so tiny turns",
    )
    parser.add_argument("--save", action="store_true", help="Make later runs follow the probe")
    parser.add_argument("--json", action="store_true", help="Print the report as JSON")


def _changed_settings(settings: Settings) -> list[str]:
    """List the settings that are not at their default, without free text such as a path."""
    shown = []
    for setting in declarations():
        value = getattr(settings, setting.name)
        if value == setting.default or setting.name == "config":
            continue
        if isinstance(value, Endpoint):
            shown.append(f"{setting.flag} {value.scheme}://{value.authority}")
        elif setting.name in ("quirk", *GRANTS):
            shown.append(f"{setting.flag} {','.join(value)}")
        elif isinstance(value, int | float) or setting.name in _SHOWN_WHOLE:
            shown.append(
                f"{setting.flag} {str(value).lower()}" if setting.metavar else setting.flag
            )
        else:
            shown.append(f"{setting.flag} (set)")
    return shown


def _impersonal(text: str) -> str:
    """Take the home folder's name and any email address out of a text."""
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


class _Examination:
    """One run of the command: its findings so far, and where they are printed."""

    def __init__(self, arguments: argparse.Namespace, settings: Settings) -> None:
        self.scope = trio.CancelScope()
        self._arguments = arguments
        self._model = settings.model or AUTO_MODEL
        self._findings: list[Finding] = []
        system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
        self._about: JsonObject = {
            "version": __version__,
            "system": f"{system}, {' '.join(ssl.OPENSSL_VERSION.split()[:2])}",
            "settings": _changed_settings(settings),
        }
        if settings.config:
            self._about["config"] = _impersonal(str(settings.config))

    def _show(self, text: str) -> None:
        try:
            say(text)
        except OSError as error:
            give_up_stdout(error)
            self.scope.cancel()

    def _report(self, finding: Finding) -> None:
        self._findings.append(Finding(finding.check, finding.status, _impersonal(finding.detail)))
        if not self._arguments.json:
            self._show(_row(self._findings[-1]))

    def _failures(self, since: int = 0) -> list[str]:
        return [finding.check for finding in self._findings[since:] if finding.status == "failed"]

    async def _probe(self, checkup: Checkup) -> bool:
        """Return whether the probe found a way that works. If so, no earlier failure matters."""
        start = len(self._findings)
        probe = Probe(self._report, tell, self._model, self._arguments.save)
        self._about |= to_json(await checkup.probe(probe))
        return not self._failures(start)

    async def _check(self, bridge: Bridge) -> bool:
        arguments, checkup = self._arguments, Checkup(bridge, self._report)
        can_run = await checkup.run()
        if not (arguments.turn or arguments.probe):
            self._report(Finding("turn", "skipped", "Add --turn or --probe to run small turns."))
        elif not can_run:
            self._report(Finding("turn", "skipped", "An earlier check failed."))
        elif arguments.turn:
            await checkup.try_conversation(self._model)
        else:
            return await self._probe(checkup)
        return not self._failures()

    async def run(self, opening: Opening) -> int:
        if not self._arguments.json:
            self._show(f"caret-bridge {__version__} on {self._about['system']}")
            usual = _impersonal(f"none. The usual one is {usual_settings_file() or 'unknown'}")
            self._show(f"Settings file: {self._about.get('config', usual)}")
            self._show(f"Settings: {' '.join(self._about['settings']) or 'the defaults'}\n")
        async with opening as bridge:
            with self.scope:
                try:
                    is_ok = await self._check(bridge)
                except FailureError as error:
                    self._report(Finding("doctor", "failed", error.failure.message))
                    is_ok = False
        if self.scope.cancelled_caught:
            return 1
        if self._arguments.json:
            checks = list(map(to_json, self._findings))
            self._show(encode_json({"ok": is_ok, **self._about, "checks": checks}))
        elif failures := self._failures():
            self._show(f"\nFailed: {', '.join(failures)}.")
        else:
            self._show("\nNo check failed.")
        return int(not is_ok or self.scope.cancel_called)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    if arguments.save and not arguments.probe:
        raise UsageError("--save needs --probe")
    for name in ("model", "record"):
        if name in arguments.flagged and not (arguments.turn or arguments.probe):
            raise UsageError(f"--{name} needs --turn or --probe")
    examination = _Examination(arguments, settings)
    return run_command(settings, examination.run, examination.scope.cancel)
