"""The fake of Cursor's SDK Bridge program for tests: alone, or behind one real bridge."""

import json
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from bridge.testing.sdk.journal import read_report
from bridge.testing.sdk.launcher import write_launcher
from tests.support.calls import until
from tests.support.host import Host, clean_environment

KEY = "test-key-0123456789"


class FakeSdk:
    """A launcher in `folder`, for a scenario's name or JSON. Leaving kills what still runs."""

    def __init__(self, folder, scenario="default", **options):
        self.folder = Path(folder) / "fake-sdk"
        self._scripts = 0
        self.launcher = write_launcher(scenario, self.folder, scenario_dir=self.folder, **options)
        self.flags = ("--runtime", "sdk", "--sdk-bridge", str(self.launcher))
        self.variables = {"CURSOR_API_KEY": KEY, "CURSOR_ACCESS_TOKEN": None}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def marker(self, scenario):
        """The words that make a prompt play these steps, or this scenario."""
        self._scripts += 1
        (self.folder / f"script-{self._scripts}.json").write_text(json.dumps(scenario))
        return f"[[scenario:script-{self._scripts}]]"

    def report(self):
        return read_report(self.folder)

    def requests(self, method):
        """The body of each call of this method so far."""
        return [one["body"] for one in self.report()["requests"] if one["method"] == method]

    def wait_idle(self):
        """The report, once no agent and no run is open."""
        with suppress(AssertionError):
            until(lambda: not any(self.report()["open"][what] for what in ("agents", "runs")))
        report = self.report()
        assert (report["open"]["agents"], report["open"]["runs"]) == (0, 0), report["open"]
        return report

    def wait_gone(self):
        until(lambda: not self.report()["open"]["children"])

    def kill(self):
        """Kill each server that lives, as a crash would."""
        for child in self.report()["children"]:
            if child["alive"]:
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(child["pid"]).kill()
        self.wait_gone()


class SdkRig:
    """One bridge with `--runtime sdk`. Leaving checks for violations and children."""

    def __init__(self, *flags, scenario="default", seed=0, env=None, **popen_options):
        with ExitStack() as stack:
            self.home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self.fake = stack.enter_context(FakeSdk(self.home, scenario, seed=seed))
            self.environment = clean_environment(self.home, **(self.fake.variables | (env or {})))
            self.host = Host((*self.fake.flags, *flags), self.environment, **popen_options)
            self._stack = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._stack:
            assert self.host.close() == b""
            self.fake.wait_gone()
            violations = self.fake.report()["violations"]
            assert not violations, violations

    def start(self, steps, prompt="", **fields):
        """Starts a run for which the fake plays these steps, or this scenario."""
        return self.host.start(prompt=prompt + self.fake.marker(steps), **fields)

    def play(self, steps, on_call=None, **fields):
        return self.host.finish(self.start(steps, **fields), on_call)

    def assert_nothing_left(self):
        # An agent is cancelled and closed after its run's end.
        violations = self.fake.wait_idle()["violations"]
        with suppress(AssertionError):
            until(lambda: not self.host.stats()["streams"])
        stats = self.host.stats()
        assert (stats["runs"], stats["streams"]) == (0, 0), stats
        assert not violations, violations
