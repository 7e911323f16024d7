"""The fake's process: `python -m bridge.testing.sdk FOLDER FLAGS`, as its launcher starts it."""

import argparse
import json
import os
import signal
import socket
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NoReturn

import trio

from bridge.testing.http.exchange import Link
from bridge.testing.http.http1 import Http1Server
from bridge.testing.options import Connections
from bridge.testing.report import Ledger, RefusalError
from bridge.testing.scenario import Director, parse_scenario
from bridge.testing.sdk import rules
from bridge.testing.sdk.journal import Journal
from bridge.testing.sdk.launcher import SETUP
from bridge.testing.sdk.player import Player
from bridge.testing.sdk.service import Service
from bridge.testing.sdk_options import Sdk

_FLAGS = (
    *("host", "port", "workspace", "state-root", "tool-callback-url"),
    *("tool-callback-auth-token", "max-concurrent-agents", "max-message-bytes"),
)
# More than a pipe holds, so a client that stops reading stderr blocks the program.
_CHATTER = "[fake] a line of diagnostics\n" * 3000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        sys.exit(f"cursor-sdk-bridge failed: Error: {message}\n    at main (fake)")


def _flags(words: list[str]) -> argparse.Namespace:
    parser = _Parser(allow_abbrev=False)
    parser.add_argument("--verbose", action="store_true")
    for flag in _FLAGS:
        variable = f"CURSOR_SDK_{flag.upper().replace('-', '_')}"
        parser.add_argument(f"--{flag}", default=os.environ.get(variable, ""))
    flags = parser.parse_args(words)
    if bool(flags.tool_callback_url) != bool(flags.tool_callback_auth_token):
        parser.error("the tool callback needs both a URL and a token")
    if flags.host not in ("", "127.0.0.1"):
        parser.error("the fake listens on 127.0.0.1 only")
    return flags


async def _serve_connection(service: Service, ledger: Ledger, stream: trio.SocketStream) -> None:
    link = Link(stream, ledger.opened("sockets"))
    async with stream:
        with link.scope:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(link.write_forever)
                await Http1Server(link, Connections(), ledger, service.handle).serve()
                with trio.move_on_after(1):
                    await link.drain()
                tasks.cancel_scope.cancel()


def _shake_hands(fault: str | None, service: Service, port: int, flags: argparse.Namespace) -> None:
    if fault == "exit":
        print("cursor-sdk-bridge failed: Error: as the scenario asks", file=sys.stderr, flush=True)
        os._exit(1)
    # As with the real program, this file is left behind.
    token_file = Path(tempfile.mkdtemp(prefix="cursor-sdk-bridge-")) / "token"
    if fault != "no_token":
        token_file.touch(0o600)
        token_file.write_text(service.token + "\n", encoding="ascii")
    ready: dict[str, object] = {
        "schemaVersion": 2 if fault == "new_schema" else 1,
        "serverVersion": "1.0.0",
        "pid": os.getpid(),
        "transport": "tcp",
        "protocol": "connect",
        "host": "127.0.0.1",
        "port": port,
        "url": f"http://127.0.0.1:{port}",
        "authTokenFile": str(token_file),
        "workspaceRef": flags.workspace or str(Path.cwd()),
        "stateRoot": flags.state_root or str(Path.home()),
        "later": {},
    }
    print("A line on stdout, which is not for the host.", flush=True)
    print("[fake] starting", file=sys.stderr, flush=True)
    if fault != "silent":
        line = "{not json" if fault == "garbage" else json.dumps(ready)
        print(f"cursor-sdk-bridge ready {line}", file=sys.stderr, flush=True)
    if not fault:
        print(_CHATTER, end="", file=sys.stderr, flush=True)


async def _stop_on_signal(service: Service) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async for _ in signals:
            service.stopping.set()


async def _end_with(folder: Path) -> None:
    """Like the real program, this one outlives its parent. But it does not outlive its test."""
    while (folder / SETUP).exists():  # noqa: ASYNC110 - nothing announces it
        await trio.sleep(1)
    os._exit(0)


async def _serve(service: Service, journal: Journal, sdk: Sdk, flags: argparse.Namespace) -> None:
    port = int(flags.port or 0)
    listeners = await trio.open_tcp_listeners(port, host="127.0.0.1", backlog=socket.SOMAXCONN)
    async with trio.open_nursery() as service.tasks:
        service.tasks.start_soon(_stop_on_signal, service)
        service.tasks.start_soon(_end_with, journal.folder)
        serve = partial(_serve_connection, service, journal)
        await service.tasks.start(trio.serve_listeners, serve, listeners)
        await trio.sleep(sdk.start_delay)
        fault = sdk.start if sdk.times is None or journal.child <= sdk.times else None
        _shake_hands(fault, service, listeners[0].socket.getsockname()[1], flags)
        await service.stopping.wait()
        # Against its documentation, the real program waits for its runs too.
        await service.wait_for_runs()
        # The answer to Shutdown is still on its way.
        await trio.sleep(max(sdk.stop_delay, 0.01))
        os._exit(0)


def main() -> None:
    folder, words = Path(sys.argv[1]), sys.argv[2:]
    flags, setup = _flags(words), json.loads((folder / SETUP).read_bytes())
    scenario = parse_scenario(setup["scenario"], name=setup["name"])
    markers = setup["scenario_dir"] and Path(setup["scenario_dir"])
    journal = Journal(folder)
    os.umask(umask := os.umask(0))
    journal.write(
        "children",
        pid=os.getpid(),
        launcher_pid=os.getppid(),
        arguments=words,
        variables=sorted(os.environ),
        umask=umask,
        home=str(Path.home()),
        cwd=str(Path.cwd()),
        temporary=tempfile.gettempdir(),
    )
    # Each program draws other chaos, or one that died of a seed would die of it for ever.
    seed = setup["seed"] + (journal.child - 1) * 1_000_000
    player = Player(Director(scenario, seed, markers), folder)
    service = Service(scenario, player, journal, Path.home())
    for fault in rules.process_faults(words, os.environ):
        service.refusal = journal.violation("process", fault)
    try:
        service.set_callback(flags.tool_callback_url, flags.tool_callback_auth_token)
    except RefusalError as error:
        service.refusal = error
    trio.run(_serve, service, journal, scenario.sdk, flags)


if __name__ == "__main__":
    main()
