"""Finds the client's tool for a job, by the names that clients give to tools and parameters."""

from collections.abc import Iterable

from bridge.fronts.http.builtins.relay import UnmappableError
from bridge.fronts.http.inquiry import ClientTool
from bridge.model.content import JsonObject, present
from bridge.model.frozen import frozen

# For each job: the names of its tool, and the values that the tool must take.
_JOBS = {
    "read": (("read", "readfile"), ("path",)),
    "write": (("write", "writefile"), ("path", "content")),
    "edit": (("edit", "editfile"), ("path", "old", "new")),
    "delete": (("delete", "deletefile"), ("path",)),
    "ls": (("ls", "list", "listdir", "listdirectory", "listfiles"), ("path",)),
    "grep": (("grep", "grepfiles"), ("pattern",)),
    "glob": (("glob",), ("pattern",)),
    "shell": (("bash", "shell", "execcommand", "shellcommand", "runcommand"), ("command",)),
    "fetch": (("webfetch", "fetch"), ("url",)),
}
_SYNONYMS = {
    "filepath": "path",
    "dirpath": "path",
    "oldstring": "old",
    "oldtext": "old",
    "newstring": "new",
    "newtext": "new",
    "include": "glob",
    "cmd": "command",
    "workdir": "cwd",
    "workingdirectory": "cwd",
}
# Some clients require a caption for the person who approves a call.
_CAPTION = "description"


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


@frozen
class Match:
    tool: ClientTool
    # From our name for a value to the tool's.
    parameters: dict[str, str]
    needs_caption: bool

    def fill(self, **values: object) -> JsonObject:
        """None is left out. Any other value must have a place, or the call would mean less."""
        given = present(**values)
        if missing := sorted(given.keys() - self.parameters.keys()):
            raise UnmappableError(f"The user's {self.tool.name} tool takes no {missing[0]}.")
        caption = {_CAPTION: "Asked for by the model"} if self.needs_caption else {}
        return {self.parameters[name]: value for name, value in given.items()} | caption


def _match(tool: ClientTool, needed: tuple[str, ...]) -> Match | None:
    schema = tool.tool.input_schema
    properties, required = schema.get("properties"), schema.get("required", [])
    if tool.namespace or not isinstance(properties, dict) or not isinstance(required, list):
        return None
    parameters = {_SYNONYMS.get(_plain(name), _plain(name)): name for name in properties}
    specs = [properties[parameters[name]] if name in parameters else None for name in needed]
    if not all(isinstance(spec, dict) and spec.get("type", "string") == "string" for spec in specs):
        return None
    supplied = [parameters.get(name) for name in (*needed, "path")]
    if any(name != _CAPTION and name not in supplied for name in required):
        return None
    return Match(tool, parameters, _CAPTION in required)


def match_tools(tools: Iterable[ClientTool]) -> dict[str, Match]:
    found: dict[str, Match] = {}
    for tool in tools:
        for job, (names, needed) in _JOBS.items():
            if _plain(tool.name) in names and (match := _match(tool, needed)):
                found.setdefault(job, match)
    return found
