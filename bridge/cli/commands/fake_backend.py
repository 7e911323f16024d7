"""`caret-bridge fake-backend`: the fake as a process of its own, for any client."""

import argparse
import contextlib
import json
import os
import ssl
import tempfile
from pathlib import Path
from typing import Any

import attrs
import trio

from bridge.cli.arguments import UsageError
from bridge.cli.output import give_up_stdout
from bridge.cli.signals import stop_signals
from bridge.model.settings import Settings
from bridge.testing import scenario as scenarios
from bridge.testing import tls
from bridge.testing.backend import FakeBackend
from bridge.testing.schema import scenario_schema

_REPORT_START = b'{"type": "report"'
_FOR_SERVING = ("port", "seed", "report", "tls", "cert", "key", "alpn", "no_http2")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--list", action="store_true", help="Print the named scenarios, one a line")
    add("--json", action="store_true", help="With --list: JSON lines, with each one's outcome")
    instead("--show", metavar="NAME_OR_FILE", help="Check a scenario, and print it as JSON")
    instead("--schema", action="store_true", help="Print the JSON Schema of scenario files")
    instead(
        "--sdk-launcher",
        type=Path,
        metavar="DIR",
        help="Write a fake of Cursor's SDK Bridge there, for --sdk-bridge, and print its path",
    )
    instead("--sdk-report", type=Path, metavar="DIR", help="Print what that fake has seen")
    add("--seed", type=int, default=0, help="The seed of the first run of the scenario chaos")
    add("--scenarios", type=Path, metavar="DIR", help="Your own scenarios, for use by name")
    add("--report", type=Path, metavar="FILE", help="Also write the report at exit to this file")
    add("--tls", action="store_true", help="Serve TLS, with a throw-away authority")
    add("--cert", type=Path, metavar="FILE", help="Serve TLS, with this PEM certificate")
    add("--key", type=Path, metavar="FILE", help="The certificate's key, if in a file of its own")
    add("--alpn", choices=("h2", "http/1.1", "none"), help="What TLS offers (default: h2)")
    add("--no-http2", action="store_true", help="Refuse HTTP/2, as some proxies do")


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    # The port in a variable or a file is that of `serve`, which may run beside this.
    arguments.port = settings.port if "port" in arguments.flagged else 0
    _check(arguments)
    try:
        if arguments.list or arguments.show is not None or arguments.schema:
            _describe(arguments)
        elif arguments.sdk_launcher or arguments.sdk_report:
            _print(_sdk_line(arguments, settings))
        else:
            _serve(arguments, settings)
    except (scenarios.ScenarioError, tls.TlsError) as error:
        raise UsageError(str(error)) from None
    return 0


def _check(arguments: argparse.Namespace) -> None:
    if not 0 <= arguments.seed < 10**17:
        raise UsageError("--seed must be zero or more, of at most 17 digits")
    if arguments.scenarios and not arguments.scenarios.is_dir():
        raise UsageError(f"--scenarios: {arguments.scenarios} is not a folder")
    if arguments.key and not arguments.cert:
        raise UsageError("--key needs --cert")
    if arguments.alpn and not (arguments.tls or arguments.cert):
        raise UsageError("--alpn needs --tls or --cert")
    if arguments.json and not arguments.list:
        raise UsageError("--json needs --list")
    if arguments.tls and arguments.cert:
        raise UsageError("--tls makes a certificate of its own, so it excludes --cert")
    if arguments.list or arguments.show is not None or arguments.schema:
        for name in filter(vars(arguments).get, _FOR_SERVING):
            flag = "--" + name.replace("_", "-")
            raise UsageError(f"{flag}: nothing is served under --list, --show or --schema")
    if arguments.sdk_launcher or arguments.sdk_report:
        for name in filter(vars(arguments).get, _FOR_SERVING):
            if name != "seed" or arguments.sdk_report:
                flag = "--" + name.replace("_", "-")
                raise UsageError(f"{flag}: nothing is served under --sdk-launcher or --sdk-report")


def _sdk_line(arguments: argparse.Namespace, settings: Settings) -> str:
    from bridge.testing.sdk.journal import read_report
    from bridge.testing.sdk.launcher import write_launcher

    try:
        if arguments.sdk_report:
            return json.dumps({"type": "report", **read_report(arguments.sdk_report)})
        own = {"scenario_dir": arguments.scenarios, "seed": arguments.seed}
        return str(write_launcher(settings.scenario or "default", arguments.sdk_launcher, **own))
    except OSError as error:
        flag = "--sdk-report" if arguments.sdk_report else "--sdk-launcher"
        raise UsageError(f"{flag}: {error.filename}: {error.strerror}") from None


def _describe(arguments: argparse.Namespace) -> None:
    folder = arguments.scenarios
    if arguments.schema:
        _print(json.dumps(scenario_schema(), indent=2))
    elif arguments.show is not None:
        source, content = scenarios.scenario_json(arguments.show, folder)
        scenarios.parse_scenario(content, source)
        _print(json.dumps(content, indent=2))
    else:
        for name in scenarios.scenario_names(folder):
            found = scenarios.load_scenario(name, folder)
            row: dict[str, Any] = {"name": name, "description": found.description}
            row |= {"by_marker": found.works_by_marker, "run": found.run}
            if found.outcome:
                row["outcome"] = attrs.asdict(found.outcome, filter=lambda _, v: v is not None)
            summary = " ".join(found.description.split())
            _print(json.dumps(row) if arguments.json else f"{name:<28} {summary}")


def _serve(arguments: argparse.Namespace, settings: Settings) -> None:
    scenario = scenarios.load_scenario(settings.scenario or "default", arguments.scenarios)
    if arguments.no_http2:
        connections = attrs.evolve(scenario.connections, http2=False)
        scenario = attrs.evolve(scenario, connections=connections)
    backend = FakeBackend(scenario, seed=arguments.seed, scenario_dir=arguments.scenarios)
    with contextlib.ExitStack() as stack:
        context, ready = _tls(arguments, stack, "h2" if scenario.connections.http2 else "http/1.1")
        report = trio.run(_listen, backend, arguments, context, ready, settings.watch_stdin)
    line = json.dumps({"type": "report", **report})
    try:
        # First, as whoever has read the line may look for the file.
        _write_report(arguments.report, f"{line}\n")
    finally:
        _print(line)


def _write_report(path: Path | None, text: str) -> None:
    """Write the report's file, unless that would replace a file of another kind."""
    try:
        if path and path.is_file():
            with path.open("rb") as file:
                # An empty file is what a fake leaves when it is killed.
                if file.read(len(_REPORT_START)) not in (b"", _REPORT_START):
                    problem = f"{path} exists, and is not a report"
                    raise UsageError(f"--report: {problem}. Delete it, or name another")
        if path:
            path.write_text(text, encoding="ascii")
    except OSError as error:
        raise UsageError(f"--report: cannot write {path}: {error.strerror}") from None


def _tls(
    arguments: argparse.Namespace, stack: contextlib.ExitStack, default_alpn: str
) -> tuple[ssl.SSLContext | None, dict[str, str]]:
    alpn = arguments.alpn or default_alpn
    if arguments.cert:
        return tls.own_context(arguments.cert, arguments.key, alpn), {}
    if arguments.tls:
        ca_file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "ca.pem"
        return tls.generated_context(ca_file, alpn), {"ca_file": str(ca_file)}
    return None, {}


async def _listen(
    backend: FakeBackend,
    arguments: argparse.Namespace,
    context: ssl.SSLContext | None,
    ready: dict[str, str],
    watch_stdin: bool,
) -> dict[str, Any]:
    async def stop_at_end_of_stdin() -> None:
        await trio.to_thread.run_sync(_read_stdin_to_its_end, abandon_on_cancel=True)
        nursery.cancel_scope.cancel()

    port = arguments.port
    with stop_signals() as signals:
        async with contextlib.AsyncExitStack() as stack:
            try:
                url = await stack.enter_async_context(backend.listen(port, context))
            except OSError as error:
                raise UsageError(f"cannot listen on port {port}: {error.strerror}") from None
            # Only now, so that a start that fails leaves the last report alone.
            _write_report(arguments.report, "")
            _print(json.dumps({"type": "ready", "url": url, **ready}, separators=(",", ":")))
            async with trio.open_nursery() as nursery:
                if watch_stdin:
                    nursery.start_soon(stop_at_end_of_stdin)
                await anext(signals)
                nursery.cancel_scope.cancel()
            # Taken while still listening, so that it shows what clients left open.
            return await backend.settled_report()


def _read_stdin_to_its_end() -> None:
    with contextlib.suppress(OSError):
        while os.read(0, 65536):
            pass


def _print(line: str) -> None:
    """Print a line. A reader that has left, such as `head`, causes no stack trace."""
    try:
        print(line, flush=True)
    except BrokenPipeError as error:
        give_up_stdout(error)
