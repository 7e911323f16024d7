"""Compare caret-bridge with its peers over stdio, in a loopback-only network namespace."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

import trio

from tests.support.host import COMMAND
from tests.support.namespace import loopback_only
from tools.benchmark import measures, opencodex, report
from tools.benchmark.contenders import Answer, Backend, Contender
from tools.benchmark.report import FASTEST_PEER, OURS
from tools.conformance.peers import oh_my_pi

_HERE = Path(__file__).parent
_MANUAL = _HERE.parents[1] / "docs" / "performance.md"
_OPENCODEX, _BARE = "opencodex", "Bare loop"
_WARM_UP_REQUESTS = 100
_WARM_UP_CONVERSATIONS = 15
# A title, its unit and measure, and those who cannot do it. No measure means a new process.
_ROWS = [
    ("CPU for a short request", "ms", measures.request_cpu, []),
    ("First token", "ms", measures.first_token, []),
    ("First token, over TLS", "ms", measures.first_token, [_BARE]),
    ("CPU for a turn with tools", "ms", measures.real_turn_cpu, [_OPENCODEX, _BARE]),
    ("CPU per delta, 25 ms apart", "µs", measures.slow_delta_cpu, []),
    ("CPU per delta, 5 ms apart", "µs", measures.paced_delta_cpu, []),
    ("CPU per delta, in a flood", "µs", measures.flood_delta_cpu, []),
    ("Memory with 50 streams", "MiB", measures.memory, []),
    ("CPU to start", "ms", None, []),
]


def _commands() -> dict[str, list]:
    *bun, installed = oh_my_pi()
    return {
        OURS: [COMMAND],
        FASTEST_PEER: [*bun, shutil.copy(_HERE / "oh_my_pi_lines.mjs", Path(installed).parent)],
        _OPENCODEX: [*bun, shutil.copy(_HERE / "opencodex.mjs", opencodex.install())],
        _BARE: [sys.executable, _HERE / "bare.py"],
    }


@asynccontextmanager
async def _warm(command: list, backend: Backend, *, tls: bool) -> AsyncIterator[Contender]:
    with closing(Contender(command, backend, tls=tls)) as contender:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(contender.serve)
            for _ in range(_WARM_UP_REQUESTS):
                await measures.complete(contender, backend, Answer())
            yield contender
            tasks.cancel_scope.cancel()


async def _samples(
    commands: dict[str, list], backend: Backend, measure: object, rounds: int, *, tls: bool
) -> dict[str, list[float]]:
    """Each row has processes of its own, so that none pays for the garbage of another."""
    samples = {name: [] for name in commands}
    async with AsyncExitStack() as stack:
        warm = {
            name: await stack.enter_async_context(_warm(command, backend, tls=tls))
            for name, command in commands.items()
            if measure
        }
        # A peer's compiler takes this many turns to bring its cost down.
        for _ in range(_WARM_UP_CONVERSATIONS if measure is measures.real_turn_cpu else 0):
            for contender in warm.values():
                await measure(contender, backend)
        for _ in range(rounds):
            for name, command in commands.items():
                if measure:
                    samples[name].append(await measure(warm[name], backend))
                else:
                    with closing(Contender(command, backend, tls=tls)) as new:
                        samples[name].append(new.cpu_seconds())
    return samples


async def _compare(commands: dict[str, list], rounds: int, only: list[str] | None) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as folder, closing(Backend(Path(folder))) as backend:
        for title, unit, measure, unable in _ROWS:
            if not only or any(words in title for words in only):
                able = {name: commands[name] for name in commands if name not in unable}
                samples = await _samples(able, backend, measure, rounds, tls="TLS" in title)
                figures = [report.figure(samples.get(name, ()), unit) for name in commands]
                rows.append([f"{title} ({unit})", *figures, report.ratio(samples)])
                print(*rows[-1], sep="\t", file=sys.stderr)
    return report.table(["Measure", *commands, f"Ratio to {FASTEST_PEER}"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rows = parser.add_mutually_exclusive_group()
    rows.add_argument("--only", action="append", help="Words of a measure's title. Repeatable")
    rows.add_argument("--write", action="store_true", help="Put the table in docs/performance.md")
    arguments = parser.parse_args()
    table = loopback_only(trio.run)(_compare, _commands(), arguments.rounds, arguments.only)
    print(table)
    if arguments.write:
        parts = _MANUAL.read_text(encoding="utf-8").split("\n\n")
        [place] = [at for at, part in enumerate(parts) if part.startswith(f"| Measure | {OURS} |")]
        parts[place] = table
        _MANUAL.write_text("\n\n".join(parts), encoding="utf-8")


if __name__ == "__main__":
    main()
