"""What every request of a process shares."""

from attrs import frozen

from bridge.auth.credentials import Credentials
from bridge.model.log import Log
from bridge.model.requests import Environment
from bridge.model.settings import Settings
from bridge.runtime.catalog import Catalog
from bridge.runtime.conversations import Conversations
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
