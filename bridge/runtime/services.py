"""What every request of a process shares."""

from collections.abc import Callable

from attrs import frozen

from bridge.auth.credentials import Credentials
from bridge.mcp.pool import ServerPool
from bridge.model.log import Log
from bridge.model.requests import Environment, Run
from bridge.model.settings import Settings
from bridge.runtime.catalog import Catalog
from bridge.runtime.conversations import Conversations
from bridge.runtime.job import Job
from bridge.runtime.recorder import Recorder
from bridge.transport.client import Client


@frozen(kw_only=True)
class Services:
    settings: Settings
    log: Log
    client: Client
    credentials: Credentials
    catalog: Catalog
    conversations: Conversations
    recorder: Recorder | None
    machine: Environment
    mcp: ServerPool
    # Makes a subagent's run.
    new_run: Callable[["Services", Run], Job]
