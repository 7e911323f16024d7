"""`caret-bridge launch`: a coding client on the account's models, with a server of its own."""

import argparse
import os
import secrets
import shlex
import socket
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

import trio
from attrs import evolve

from bridge.cli.arguments import UsageError
from bridge.cli.launch.clients import CLIENTS, TOKEN_VARIABLE, Account, Client, Session
from bridge.cli.launch.foreground import run_in_foreground
from bridge.cli.output import print_result, tell
from bridge.cli.terminal import run_query
from bridge.cli.wiring import Opening, run_command
from bridge.fronts.http.front import HttpFront
from bridge.fronts.http.guard import Guard
from bridge.model.advice import on_route
from bridge.model.choosing import Spelling
from bridge.model.requests import AUTO_MODEL, ListModels
from bridge.model.results import ModelsResult
from bridge.model.settings import Settings
from bridge.model.structuring import nearest
from bridge.net import server
from bridge.system.process import programs_named, user_environment

_HOST = "127.0.0.1"
_LASTING_PORT = 8765
# A shell's statuses for a program that is missing, and for one that cannot be run.
_NOT_FOUND, _NOT_RUNNABLE = 127, 126

_Running = Callable[[], Awaitable[int]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s CLIENT [--model ID] [--print] [-- ARGS...]"
    parser.add_argument(
        "client",
        choices=CLIENTS,
        metavar="CLIENT",
        help=f"{', '.join(CLIENTS)}. Its own arguments go after --",
    )
    parser.add_argument(
        "--print", action="store_true", help="Show a lasting set-up, and start nothing"
    )


def _with_stand_ins(settings: Settings, client: Client, account: Account) -> Settings:
    """Add aliases for the client's own model ids. The user's aliases and the account's ids win."""
    stand_ins = client.stand_ins(account)
    added = {pattern: settings.real_model(model) for pattern, model in stand_ins.items()}
    catch = evolve(settings, model_alias=tuple(added.items())).real_model
    ids = (name for row in account.models for name in (row.id, *(row.aliases or ())))
    kept = {name: name for name in ids if catch(name) != name == settings.real_model(name)}
    return evolve(settings, model_alias=(*settings.model_alias, *(kept | added).items()))


def _lasting(settings: Settings, client: Client, account: Account) -> str:
    port = settings.port or _LASTING_PORT
    serve = [f"caret-bridge serve --port {port}" + " --fake" * settings.fake]
    serve += [f"--runtime {settings.runtime}"] if settings.runtime != "local" else []
    if settings.sdk_bridge and settings.runtime == "sdk":
        serve += [f"--sdk-bridge {shlex.quote(str(settings.sdk_bridge.absolute()))}"]
    serve += [f"--model-alias {shlex.quote('='.join(pair))}" for pair in settings.model_alias]
    exports = [f"export {TOKEN_VARIABLE}=A-SECRET-OF-YOUR-OWN"]
    if client.token_variable != TOKEN_VARIABLE:
        exports.append(f'export {client.token_variable}="${TOKEN_VARIABLE}"')
    steps = [
        "# 1. Put this in your shell's profile:",
        "\n".join(exports),
        "# 2. Keep the server running:",
        " \\\n  ".join(serve),
        f"# 3. Add this to {client.file}:",
        client.as_file(client.configure(account, f"http://{_HOST}:{port}")),
    ]
    return "\n\n".join(steps)


def _environment() -> dict[str, str]:
    """Return the user's variables, without the account's credential, and with no proxy for us."""
    variables = user_environment()
    direct = variables.get("no_proxy") or variables.get("NO_PROXY")
    if direct != "*":
        for name in ("NO_PROXY",) if os.name == "nt" else ("NO_PROXY", "no_proxy"):
            variables[name] = ",".join(filter(None, [variables.get(name) or direct, _HOST]))
    return variables


def _serve_while(settings: Settings, token: str, listener: socket.socket, client: _Running) -> int:
    """Serve until the client has ended, and return its status."""
    front = HttpFront(Guard(token, _HOST), frozenset(settings.ignore_field))
    ready, statuses = trio.Event(), list[int]()

    async def run_client() -> None:
        await ready.wait()
        try:
            statuses.append(await client())
        except OSError as error:
            tell(f"cannot run {error.filename or 'the client'}: {error.strerror}")
            statuses.append(_NOT_RUNNABLE)
        front.stop()

    async def serve(opening: Opening) -> int:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(run_client)
            await front.serve(opening, partial(server.serve, listener), ready.set)
            tasks.cancel_scope.cancel()
        return 1

    # A signal that comes once the client has ended does not change the status.
    own_status = run_command(settings, serve, front.stop)
    return statuses[0] if statuses else own_status


def _launch(
    settings: Settings, client: Client, account: Account, program: str, words: Sequence[str]
) -> int:
    with (
        server.listen(_HOST, 0) as listener,
        tempfile.TemporaryDirectory(prefix="caret-bridge-") as folder,
    ):
        session = Session(secrets.token_urlsafe(32), Path(folder), words, _environment())
        words, variables = client.start(client.configure(account, server.url_of(listener)), session)
        environment = {**session.environment, **variables}
        running = partial(run_in_foreground, [program, *words], environment, session.folder)
        return _serve_while(settings, session.token, listener, running)


def _require_known(model: str, listed: ModelsResult, settings: Settings) -> None:
    """Refuse an id that is no alias, nor a listed model with another effort or tier."""
    names = [name for row in listed.models for name in (row.id, *(row.aliases or ()))]
    bases = {Spelling.of(name).base for name in names if name}
    if listed.stale or settings.real_model(model) != model or Spelling.of(model).base in bases:
        return
    problem = f"--model: the account lists no such model. {nearest(model, names)}"
    advice = "See `caret-bridge models`, or insist with --model-alias ID=ID"
    raise UsageError(on_route(f"{problem} {advice}", settings.runtime))


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    client, model = CLIENTS[arguments.client], settings.model or AUTO_MODEL
    if arguments.print and arguments.passed_on:
        raise UsageError("--print starts nothing, so it takes no arguments after --")
    if "port" in arguments.flagged and not arguments.print:
        raise UsageError("--port is for --print. A launch takes any free port")
    program = next(programs_named(arguments.client, os.environ), "")
    if not (program or arguments.print):
        tell(f"{client.title} is not on PATH. Install it with: npm install -g {client.package}")
        return _NOT_FOUND
    listed: list[ModelsResult] = []
    if status := run_query(settings, ListModels(), ModelsResult, listed.append):
        return status
    if all(row.id != model for row in listed[0].models):
        _require_known(model, listed[0], settings)
        # An alias is always listed, so this gives the model a row.
        asking = evolve(settings, model_alias=(*settings.model_alias, (model, model)))
        if status := run_query(asking, ListModels(), ModelsResult, listed.append):
            return status
    models = listed[-1].models
    if not (chosen := next((row for row in models if row.id == model), None)):
        raise UsageError("--model takes one id, and no pattern")
    account = Account(models, chosen)
    settings = _with_stand_ins(settings, client, account)
    if not arguments.print:
        return _launch(settings, client, account, program, arguments.passed_on)
    return print_result(_lasting(settings, client, account))
