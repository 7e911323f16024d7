"""Judge our hosts and two other clients by every scenario, in a loopback-only network namespace."""

import argparse
import json
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import get_args

from bridge.testing.conform.verdicts import NOT_TESTED, Verdict
from tests.outside.conform_hosts import DRIVERS, verdicts
from tests.outside.reference_hosts import HOSTS
from tests.support.namespace import loopback_only
from tools.benchmark.report import table
from tools.conformance import peers

PEERS = {"opencode-cursor-oauth": peers.opencode_cursor_oauth, "oh-my-pi": peers.oh_my_pi}


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _row(name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as home:
        command = PEERS[name]() if name in PEERS else DRIVERS[name](Path(home), HOSTS)
        began, spent = time.monotonic(), _cpu_seconds()
        lines = loopback_only(verdicts)(command, home).values()
    for line in lines:
        if line["verdict"] != "pass":
            print(json.dumps({"client": name, **line}), file=sys.stderr)
    counts = Counter(line["verdict"] for line in lines)
    notes = sum(line.get("detail", "").startswith(NOT_TESTED) for line in lines)
    figures = [*(counts[verdict] for verdict in get_args(Verdict)), notes]
    figures += [round(time.monotonic() - began), round(_cpu_seconds() - spent)]
    return [name, *map(str, figures)]


def main() -> None:
    known = [*DRIVERS, *PEERS]
    parser = argparse.ArgumentParser(prog="python -m tools.conformance", description=__doc__)
    parser.add_argument("--only", action="append", choices=known, help="One client. Repeatable")
    rows = [_row(name) for name in parser.parse_args().only or known]
    print(table(["Client", *get_args(Verdict), "Passes not tested", "Seconds", "CPU"], rows))


if __name__ == "__main__":
    main()
