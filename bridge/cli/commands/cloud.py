"""`caret-bridge cloud`: cloud agents and their artifacts, for a person."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import attrs

from bridge.cli.arguments import UsageError
from bridge.cli.cloud_flags import agent_id, branch_lines
from bridge.cli.output import say, tell
from bridge.cli.screen import stream
from bridge.cli.terminal import run_query
from bridge.model import results
from bridge.model.cloud import CLOUD_REQUESTS, Attach, CloudRequest
from bridge.model.failure import FailureError
from bridge.model.json_text import encode_json, to_json
from bridge.model.settings import Settings
from bridge.model.text import argument_text

_ACTIONS = {
    "list": "List the account's agents (the default)",
    "get": "Show an agent and its latest run",
    "attach": "Stream an agent's latest run, from its start",
    "cancel": "Cancel an agent's run",
    "archive": "Keep an agent readable, and refuse new runs",
    "unarchive": "Let an archived agent run again",
    "delete": "Delete an agent for good",
    "artifacts": "List the files that an agent has published",
    "download": "Download one artifact, or all",
}
_MORE_ARTIFACTS = "the service lists no more than these. Download any other by its path."


def _folder(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("empty")
    return str(Path(text).absolute())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the actions. Each argument is stored under the name of its request's field."""
    subparsers = parser.add_subparsers(dest="action", metavar="ACTION")
    actions = {
        name: subparsers.add_parser(name, help=text, description=text)
        for name, text in _ACTIONS.items()
    }
    for one in (parser, *(actions[name] for name in actions if name != "attach")):
        one.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="Print JSON"
        )
    for name in actions.keys() - {"list"}:
        count = "?" if name == "attach" else None
        actions[name].add_argument("agent", nargs=count, type=agent_id, help="Its id or URL")
    add = actions["list"].add_argument
    add("--limit", type=int, metavar="COUNT", help="At most this many")
    add("--no-archived", dest="include_archived", action="store_false", help="Leave those out")
    add("--pr-url", type=argument_text, metavar="URL", help="Only those of this pull request")
    add = actions["attach"].add_argument
    add("--conversation", type=argument_text, metavar="NAME", help="In place of the agent")
    add = actions["download"].add_argument
    add("path", nargs="?", type=argument_text, help="As listed (default: every artifact)")
    add("--to", dest="folder", default=".", type=_folder, help="The folder (default: this one)")
    add("--overwrite", action="store_true", help="Replace files that exist")


def _request(action: str, arguments: argparse.Namespace) -> CloudRequest:
    kind = CLOUD_REQUESTS[action if action == "attach" else f"cloud_{action}"]
    fields = attrs.fields_dict(kind)
    try:
        return kind(**{name: value for name, value in vars(arguments).items() if name in fields})
    except FailureError as error:
        raise UsageError(str(error)) from None


def _lines(action: str, result: results.Result) -> Iterator[str]:
    match result:
        case results.CloudListResult():
            for agent in result.agents:
                name, day = " ".join((agent.name or "").split()), (agent.created_at or "")[:10]
                yield f"{agent.agent}  {agent.status:<8}  {day:<10}  {name}"
        case results.CloudGetResult(run=run):
            rows = [(key, getattr(result, key)) for key in ("agent", "name", "status", "url")]
            rows += [("run", run and run.status)]
            rows += [("branch", line) for line in branch_lines(result.branches or ())]
            yield from (f"{key:<8}{value}" for key, value in rows if value)
            if run and run.text:
                yield f"\n{run.text}"
        case results.CloudArtifactsResult():
            for row in result.artifacts:
                yield f"{'?' if row.size is None else row.size:>12}  {row.path}"
        case results.CloudDownloadResult():
            yield from (row.file for row in result.files)
        case results.CloudCancelResult():
            yield "Cancelled." if result.cancelled else "Its run had already ended."
        case results.NamedAgent():
            yield f"{action.capitalize()}d {result.agent}."


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    action = arguments.action or "list"
    request = _request(action, arguments)
    if "mirror" in arguments.flagged and not getattr(request, "conversation", None):
        raise UsageError("--mirror needs `attach --conversation`")
    if isinstance(request, Attach):
        if "json" in arguments:
            raise UsageError("--json: attach prints the answer as text")
        return stream(settings, request)

    def show(result: results.Result) -> None:
        if "json" in arguments:
            say(encode_json(to_json(result)))
            return
        for line in _lines(action, result):
            say(line)
        if isinstance(result, results.CloudListResult) and not result.agents:
            tell("there is no such agent. `ask --cloud --repo URL` starts one.")
        elif getattr(result, "truncated", None):
            tell("there are more agents than these." if action == "list" else _MORE_ARTIFACTS)

    return run_query(settings, request, results.Result, show)
