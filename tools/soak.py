"""Play seeded chaos through one real bridge, and check each end and what is left behind."""

import argparse
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from bridge.model.limits import MIB
from bridge.testing import chaos
from bridge.testing.sdk import chaos as sdk_chaos
from tests.support.calls import until
from tests.support.fault_rig import Rig
from tests.support.sdk_rig import SdkRig
from tests.support.steps import TOOLS, TRANSPORTS, do

_AT_ONCE = 8
_ROUNDS = 5
# From the end of the first round, by which the allocator and the caches have warmed up.
_MAX_GROWTH_MIB = 4
# The pool's four idle connections.
_SPARE = {"descriptors": 4, "tasks": 16}


def _verdict(plan, text, end):
    truth, code = plan["outcome"], end.get("error", {}).get("code")
    if (end["status"], code) != (truth["status"], truth.get("error_code")):
        return "false success" if end["status"] == "completed" else "wrong reason"
    # A TCP reset destroys what the kernel has not delivered yet.
    may_be_short = plan["steps"][-1] == do("drop", reset=True)
    whole = truth["text"].startswith(text) if may_be_short else text == truth["text"]
    return "true" if whole else "wrong text"


def _died_with_another(plan, text, end):
    is_lost = end.get("error", {}).get("code") == "connection_lost"
    return is_lost and plan["outcome"]["text"].startswith(text)


def _play(host, plans, verdicts, problems):
    """Returns how many runs were ended by a death of the SDK Bridge that another run played."""
    waiting, texts, bystanders, victims = list(reversed(plans)), {}, set(), 0
    while waiting or texts:
        while waiting and len(texts) < _AT_ONCE:
            seed = waiting.pop()
            texts[seed] = ""
            host.send("run", seed, prompt=f"[[scenario:chaos:{seed}]]", tools=TOOLS)
        deadly = {seed for seed in texts if plans[seed]["steps"][-1] == "sdk_die"}
        bystanders |= {seed for seed in texts if deadly - {seed}}
        event = host.next_event()
        # A tool result may cross with its run's end, and is then refused.
        if event["type"] == "refused" and event["error"]["code"] == "not_found":
            continue
        seed = event.get("id")
        if seed not in texts:
            problems.append(f"an event for no open run: {event}")
        elif event["type"] == "text":
            texts[seed] += event["text"]
        elif event["type"] == "tool_call":
            host.send("tool_result", seed, call=event["call"], content="ok")
        elif event["type"] == "end":
            run = plans[seed], texts.pop(seed), event
            verdict = _verdict(*run)
            if verdict != "true" and seed in bystanders and _died_with_another(*run):
                verdict, victims = "true", victims + 1
            verdicts[verdict] += 1
            if verdict != "true":
                problems.append(f"chaos:{seed}: {verdict}: {event}")
    return victims


def _sample(rig):
    rig.assert_nothing_left()
    process = psutil.Process(rig.host.process.pid)
    return {
        "MiB": round(process.memory_info().rss / MIB, 1),
        "descriptors": process.num_handles() if psutil.WINDOWS else process.num_fds(),
        "tasks": rig.host.stats()["tasks"],
    }


def _sdk_leftovers(rig, show):
    """Closes the bridge, and yields what its SDK Bridge programs have left."""
    report = rig.fake.report()
    show(f"{len(report['children'])} programs were started")
    if report["open"]["children"] > 1:
        yield f"{report['open']['children']} programs run at once"
    # An agent of a dead program cannot be deleted. It must go with that program's home.
    alive = {child["child"]: child for child in report["children"] if child["alive"]}
    if kept := [a for a in report["agents"] if a["state"] != "deleted" and a["child"] in alive]:
        yield f"{len(kept)} agents were never deleted"
    rig.host.send("shutdown")
    rig.host.wait()
    rig.fake.wait_gone()
    folders = {Path(child[name]) for child in report["children"] for name in ("home", "temporary")}
    with suppress(AssertionError):
        until(lambda: not any(map(Path.exists, folders)))
    yield from (f"{folder} is left" for folder in folders if folder.exists())


def soak(runs, transport="h2", first_seed=0, show=print, runtime="local"):
    """Gives the count of each verdict, and all that went wrong."""
    verdicts, problems, samples, victims = Counter(), [], [], 0
    plan = sdk_chaos.plan if runtime == "sdk" else chaos.plan
    with SdkRig() if runtime == "sdk" else Rig("--transport", transport) as rig:
        for index in range(_ROUNDS):
            start, stop = (first_seed + runs * part // _ROUNDS for part in (index, index + 1))
            plans = {seed: plan(seed) for seed in range(start, stop)}
            victims += _play(rig.host, plans, verdicts, problems)
            samples.append(_sample(rig))
            figures = ", ".join(f"{value} {name}" for name, value in samples[-1].items())
            show(f"{verdicts.total():>7} ends: {figures}")
        if runtime == "sdk":
            show(f"{victims} runs were ended by a death that another run played")
            problems += _sdk_leftovers(rig, show)
    for name, spare in {"MiB": _MAX_GROWTH_MIB, **_SPARE}.items():
        if samples[-1][name] > samples[0][name] + spare:
            problems.append(f"{name} grew from {samples[0][name]} to {samples[-1][name]}")
    return verdicts, problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    parser.add_argument("--transport", choices=TRANSPORTS, default="h2", help="of local")
    parser.add_argument("--runtime", choices=("local", "sdk"), default="local")
    arguments, began = parser.parse_args(), time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)
    verdicts, problems = soak(
        arguments.runs, arguments.transport, arguments.seed, runtime=arguments.runtime
    )
    kinds = ("true", "false success", "wrong reason", "wrong text")
    counts = ", ".join(f"{verdicts[kind]} {kind}" for kind in kinds)
    print(f"{arguments.runs} runs in {time.monotonic() - began:.0f} s: {counts}")
    print(*problems[:20], sep="\n", end="\n" * bool(problems))
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
