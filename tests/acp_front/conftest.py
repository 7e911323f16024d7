from contextlib import ExitStack, contextmanager

import pytest

from tests.acp_front.client import Client
from tests.fixtures_server.threaded import ThreadedBackend
from tests.host import clean_environment


@contextmanager
def _started(home, *flags, scenario="default", **variables):
    (scripts := home / "scripts").mkdir(parents=True, exist_ok=True)
    with ThreadedBackend(scenario, scenario_dir=scripts) as fake:
        environment = clean_environment(home, CARET_BRIDGE_ENDPOINT=fake.url, **variables)
        client = Client(flags, environment, fake, scripts)
        try:
            yield client
        finally:
            stderr = client.close()
        assert (stderr, fake.report()["violations"]) == (b"", [])


@pytest.fixture
def new_client(tmp_path):
    """`new_client(*flags, scenario=, **variables)`. All of one test share a home."""
    with ExitStack() as stack:
        yield lambda *flags, **more: stack.enter_context(
            _started(tmp_path / "home", *flags, **more)
        )


@pytest.fixture(scope="session")
def shared_client(tmp_path_factory):
    with _started(tmp_path_factory.mktemp("home"), "--sandbox", "off") as client:
        yield client


@pytest.fixture
def client(shared_client):
    """It offers nothing, until a test says so."""
    shared_client.handlers.clear()
    shared_client.offer()
    return shared_client


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    return (tmp_path / "work").resolve()


@pytest.fixture
def session(client, folder):
    return client.new(folder)
