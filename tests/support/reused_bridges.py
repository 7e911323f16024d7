"""The pytest plugin that lets tests share a running bridge."""

import socket
import socketserver
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress

import pytest

from tests.support.host import PATIENCE, WINDOWS, Host, clean_environment
from tests.support.network_rig import relay


class _Forward(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as fake:
            for end in (self.request, fake):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            relay(self.request, fake)


class _Bridges:
    """Processes that outlast a test. Their home is a link, and their endpoint a relay."""

    def __init__(self, home, stack):
        self.home = home
        self._stack = stack
        self._running = {}

    def move_to(self, folder):
        deadline = time.monotonic() + PATIENCE
        # What is open belongs to an earlier test's fake, which has stopped.
        for _, host in self._running.values():
            while (stats := host.stats())["connections"] or stats["runs"]:
                assert time.monotonic() < deadline
                time.sleep(0.005)
        self.home.unlink(missing_ok=True)
        self.home.symlink_to(folder)

    def pointed_at(self, fake, flags, number):
        if (flags, number) not in self._running:
            self._running[flags, number] = self._start(flags)
        switch, host = self._running[flags, number]
        switch.target = fake.port
        return host

    def _start(self, flags):
        switch = self._stack.enter_context(
            socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Forward)
        )
        switch.daemon_threads = True
        threading.Thread(target=switch.serve_forever, args=(0.05,), daemon=True).start()
        self._stack.callback(switch.shutdown)
        url = f"http://127.0.0.1:{switch.server_address[1]}"
        host = Host(flags, clean_environment(self.home, CARET_BRIDGE_ENDPOINT=url))
        self._stack.callback(_close, host)
        return switch, host


def _close(host):
    assert host.close() == b""


@pytest.fixture(scope="session")
def _bridges(tmp_path_factory):
    with ExitStack() as stack:
        yield _Bridges(tmp_path_factory.mktemp("bridges") / "home", stack)


@pytest.fixture
def home(_bridges, tmp_path):
    """`tmp_path`, under the name by which the bridges of `reuse` know it."""
    if WINDOWS:
        return tmp_path
    _bridges.move_to(tmp_path)
    return _bridges.home


@pytest.fixture
def reuse(_bridges, home, spawn):
    """Stands in for `spawn`, and spares a process's start. Paths in its flags are under `home`.

    Each call of a test gives another process, with the state folder of `spawn`. It must not be
    closed. Its `stats`, and the context limits that it has learned, come from earlier tests too.
    """
    # Few there may make a link.
    if WINDOWS:
        return spawn
    taken = Counter()

    def take(fake, *flags):
        taken[flags] += 1
        return _bridges.pointed_at(fake, flags, taken[flags])

    return take
