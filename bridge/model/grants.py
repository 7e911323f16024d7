"""What "such calls" means, when the user gives one answer for all of them.

A scope never reaches a call that can do more than the one that was shown. So a command covers only
itself, on the same terms, and an edit does not cover a deletion.
"""

import hashlib
import re
from typing import NamedTuple

from bridge.model import operations as ops
from bridge.model.json_text import encode_json

# A URL that every parser reads alike, and that has no query in which to carry data out.
_PLAIN_URL = re.compile(r"(https?://[a-z0-9.-]+(?::\d+)?)(?:/[^?\\\s]*)?", re.ASCII | re.IGNORECASE)
_SHOWN_CHARACTERS = 120


class Scope(NamedTuple):
    # Equal for calls that share an answer. It is a digest, since it is stored.
    key: str
    # For the user.
    words: str


def _pages(urls: tuple[str, ...]) -> tuple[object, str]:
    plain = [found[1].lower() for url in urls if (found := _PLAIN_URL.fullmatch(url))]
    sites = sorted(set(plain))
    if not urls or len(plain) < len(urls) or len(", ".join(sites)) > _SHOWN_CHARACTERS:
        return {"exactly": urls}, "fetching this address" + "es" * (len(urls) > 1)
    return sites, f"fetching pages of {', '.join(sites)}"


def _reach(operation: ops.Operation, proposal: ops.Proposal) -> tuple[str, object, str] | None:
    """Return a kind of call, what else must be the same, and the words for that."""
    match operation:
        case ops.Read() | ops.Ls() | ops.Search():
            return "read", None, "reading and searching the workspace"
        case ops.Write() | ops.Edit():
            return "write", None, "edits in the workspace"
        case ops.Delete():
            return "delete", None, "deletions in the workspace"
        case ops.Shell():
            # The title has the terms on which it runs.
            same = operation.command, operation.background, proposal.path, proposal.title
            return "shell", same, "this command"
        case ops.Fetch(url):
            return "fetch", *_pages((url,))
        case ops.WebFetch(urls):
            return "web_fetch", *_pages(urls)
        case ops.WebSearch():
            return "web_search", None, "web searches"
        case ops.McpCall(server, tool, _, read_only):
            return "mcp", (server, tool, read_only), f"calls of {operation.name}"
        case ops.ReadResource(server, uri):
            return "read_resource", (server, uri), "reading this resource"
        case ops.ListResources():
            return "list_resources", None, "listing MCP resources"
    return None


def scope_of(operation: ops.Operation, proposal: ops.Proposal, setting: object) -> Scope | None:
    """Return the calls that a remembered answer covers, or None if each is asked about.

    `setting` is JSON for whatever else decides what the call can do, such as the workspace.
    """
    if proposal.must_ask or proposal.unconfined or not (reach := _reach(operation, proposal)):
        return None
    *same, words = reach
    return Scope(hashlib.sha256(encode_json([same, setting]).encode()).hexdigest(), words)
