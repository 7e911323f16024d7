import socket
import socketserver
import threading
import time
from contextlib import suppress

import pytest

pytest.register_assert_rewrite("tests.conversations.talk")

from tests.conversations.talk import answer, names  # noqa: E402 - see above
from tests.host import PATIENCE, Host, clean_environment  # noqa: E402
from tests.network.rig import relay  # noqa: E402


class _Forward(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as fake:
            for end in (self.request, fake):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            relay(self.request, fake)


@pytest.fixture(scope="session")
def _one_bridge(tmp_path_factory):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Forward) as switch:
        switch.daemon_threads = True
        threading.Thread(target=switch.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{switch.server_address[1]}"
        host = Host(
            [], clean_environment(tmp_path_factory.mktemp("home"), CARET_BRIDGE_ENDPOINT=url)
        )
        yield switch, host
        switch.shutdown()
        assert host.close() == b""


@pytest.fixture
def reuse(_one_bridge):
    """`reuse(fake)` stands in for a test's only `spawn(fake)`, and spares a process's start."""
    switch, host = _one_bridge

    def point_at(fake):
        deadline = time.monotonic() + PATIENCE
        # Those to the last test's fake, which has stopped.
        while host.stats()["connections"]:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        for name in names(host):
            answer(host, "conversation_delete", conversation=name)
        switch.target = fake.port
        return host

    return point_at
