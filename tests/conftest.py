import gc
import re
import signal
import subprocess
import sys
from functools import cache

import pytest

pytest.register_assert_rewrite("tests.support", "tests.runtimes.cloud.kit")

from tests.fuzz import budget  # noqa: E402 - see above
from tests.support.host import COMMAND, PATIENCE, Host, clean_environment  # noqa: E402 - see above

pytest_plugins = ["tests.fixtures_server.fixtures", "tests.support.reused_bridges"]
if sys.platform == "win32":
    pytest_plugins.append("tests.windows.adapting")

_SDK_IMPORT = re.compile(
    r"^\s*(from|import) (openai|anthropic|acp|tests.support.api_talks)\b", re.M
)
# These stay in the quick tier, so that it has each API of `serve` and each ending over HTTP/1.1.
_ALWAYS = ("http/test_requests.py", "faults/test_endings.py")
# Tests of size and endurance, by a part of their id. Each takes seconds.
_LOAD = (
    "test_large_inputs.py",
    "faults/test_bounds.py",
    "test_200_runs_at_once",
    "test_the_257th_run",
    "flood-frames]",
    "test_a_fact_from_turn_1_reaches_turn_200",
    "test_ask_fails_if_its_turn_was_too_long",
    "test_kills_at_random_moments",
    "test_two_expiries_under_20_runs",
)


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="Leave out the tests marked `extended`, unless a path or -k picks the tests",
    )


def _is_quick(config):
    return config.option.quick and not (config.option.file_or_dir or config.option.keyword)


@cache
def _tests_an_sdk(path):
    is_candidate = path.match("fronts/*/test_*.py") and not any(map(path.match, _ALWAYS))
    return is_candidate and bool(_SDK_IMPORT.search(path.read_text(encoding="utf-8")))


def _is_http1_twin(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("transport") == "http1" and not any(map(item.path.match, _ALWAYS))


def pytest_ignore_collect(collection_path, config):
    # Not merely deselected, as each worker would still import them.
    return (_is_quick(config) and _tests_an_sdk(collection_path)) or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        is_load = any(part in item.nodeid for part in _LOAD)
        if is_load or _tests_an_sdk(item.path) or _is_http1_twin(item):
            item.add_marker(pytest.mark.extended)
        # A folder's tests share processes, which each worker would otherwise start anew.
        folder = item.path.parent.relative_to(config.rootpath)
        item.add_marker(pytest.mark.xdist_group("-".join(folder.parts[1:])))
    if _is_quick(config):
        extended = {item for item in items if item.get_closest_marker("extended")}
        config.hook.pytest_deselected(items=list(extended))
        items[:] = [item for item in items if item not in extended]


def pytest_configure(config):
    config.addinivalue_line("markers", "extended: needs only Python, but runs only with --all")
    if _is_quick(config):
        budget.SHARE = 1 / 3
    # A bridge leaves alone a signal that it inherits as ignored, as from `nohup` or `&`.
    for name in ("SIGINT", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_finish():
    # The SDKs' types are most of the heap, and every full collection would walk them.
    gc.freeze()


def _pointed_at(fake, home, env):
    target = {}
    if fake is not None:
        target = {
            "CARET_BRIDGE_ENDPOINT": fake.url,
            "CARET_BRIDGE_CLOUD_ENDPOINT": fake.url,
            "SSL_CERT_FILE": fake.ca_file,
        }
    return clean_environment(home, **(target | (env or {})))


@pytest.fixture
def spawn(tmp_path, backend):
    """`spawn(fake, *flags)` starts a bridge. All of one test share a home and a state folder.

    It depends on `backend` so that the bridges stop before the fakes do.
    """
    hosts = []

    def start(fake=None, *flags, env=None, **options):
        hosts.append(Host(flags, _pointed_at(fake, tmp_path, env), **options))
        return hosts[-1]

    yield start
    assert [stderr for stderr in [host.close() for host in hosts] if stderr] == []


@pytest.fixture
def command(tmp_path, backend):
    """`command(fake, *arguments)` runs the command to its end, as a person would."""

    def run(fake, *arguments, stdin=b"", env=None, **options):
        return subprocess.run(
            [COMMAND, *map(str, arguments)],
            input=stdin,
            env=_pointed_at(fake, tmp_path, env),
            capture_output=True,
            timeout=PATIENCE,
            check=False,
            **options,
        )

    return run
