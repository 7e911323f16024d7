"""Compare the time to `ready` of a built folder with that of the installed package.

It prints medians, and the quartiles of the ratio.

.venv/bin/python -m tools.build_cost DIR/caret-bridge/caret-bridge
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from tests.support.host import COMMAND, Piped, clean_environment

PAIRS, MOST = 20, 1.2


def _start(command, home):
    """Return the seconds to `ready`, and those of CPU."""
    began = time.perf_counter()
    with closing(Piped([], clean_environment(home), command=[command])) as bridge:
        line, taken = bridge.next_line(), time.perf_counter() - began
        assert b'"ready"' in line, line
        return taken, sum(psutil.Process(bridge.process.pid).cpu_times()[:4])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("built", type=Path, help="The built command")
    built = parser.parse_args().built.absolute()
    samples = {built: [], COMMAND: []}
    with tempfile.TemporaryDirectory() as home:
        # They take turns at going first. The first pair fills the caches, and is not counted.
        for number in range(PAIRS + 1):
            for command in list(samples)[:: 1 if number % 2 else -1]:
                samples[command].append(_start(command, home))
    ratios = []
    for index, what in enumerate(("time", "CPU")):
        ours, theirs = ([each[index] for each in taken[1:]] for taken in samples.values())
        low, ratio, high = statistics.quantiles([a / b for a, b in zip(ours, theirs, strict=True)])
        print(
            f"{what}: built {statistics.median(ours):.2f} s, installed "
            f"{statistics.median(theirs):.2f} s, ratio {ratio:.2f} ({low:.2f} to {high:.2f})"
        )
        ratios.append(ratio)
    if max(ratios) > MOST:
        sys.exit(f"The target of {MOST} is missed.")


if __name__ == "__main__":
    main()
