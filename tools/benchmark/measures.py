"""Each measure gives one sample of one contender, after checking that no byte was lost."""

import statistics
import time
import uuid
from collections.abc import Callable

import trio

from tools.benchmark.contenders import Answer, Backend, Contender

_STREAMS = 50
_SCHEMA = {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(4)}}
_TOOLS = [{"name": f"t{n}", "description": "A tool.", "input_schema": _SCHEMA} for n in range(10)]


async def complete(
    contender: Contender,
    backend: Backend,
    *answers: Answer,
    while_open: Callable[[], None] = lambda: None,
) -> float:
    """Ask all at once. Gives the seconds to the last first token."""
    began = time.perf_counter()
    with trio.fail_after(120):
        async with trio.open_nursery() as tasks:
            for answer in answers:
                tasks.start_soon(contender.ask, answer)
            if answers[0].hold:
                for answer in answers:
                    await answer.whole.wait()
                while_open()
                backend.release()
    for answer in answers:
        answer.check()
    return max(answer.first_token_at for answer in answers) - began


async def first_token(contender: Contender, backend: Backend) -> float:
    return statistics.median([await complete(contender, backend, Answer()) for _ in range(30)])


async def _cpu(contender: Contender, backend: Backend, repeats: int, **shape: object) -> float:
    before = contender.cpu_seconds()
    for _ in range(repeats):
        await complete(contender, backend, Answer(**shape))
    return (contender.cpu_seconds() - before) / repeats


async def request_cpu(contender: Contender, backend: Backend) -> float:
    return await _cpu(contender, backend, 60)


async def real_turn_cpu(contender: Contender, backend: Backend) -> float:
    """The second to fourth turns of a conversation. The backend checks each blob and result."""
    run = {"conversation": str(uuid.uuid4()), "tools": _TOOLS}
    await _cpu(contender, backend, 1, count=220, calls=10, extra=run)
    return await _cpu(contender, backend, 3, count=220, calls=10, extra=run)


async def memory(contender: Contender, backend: Backend) -> float:
    sizes = []
    answers = [Answer(hold=True) for _ in range(_STREAMS)]
    await complete(
        contender, backend, *answers, while_open=lambda: sizes.append(contender.rss_bytes())
    )
    return sizes[0]


async def _delta_cpu(contender: Contender, backend: Backend, count: int, interval_ms: int) -> float:
    """Less the cost of the request itself."""
    request = await _cpu(contender, backend, 4)
    total = await _cpu(contender, backend, 1, count=count, interval_ms=interval_ms, hold=True)
    return (total - request) / count


async def paced_delta_cpu(contender: Contender, backend: Backend) -> float:
    return await _delta_cpu(contender, backend, 200, 5)


async def slow_delta_cpu(contender: Contender, backend: Backend) -> float:
    return await _delta_cpu(contender, backend, 40, 25)


async def flood_delta_cpu(contender: Contender, backend: Backend) -> float:
    return await _delta_cpu(contender, backend, 20_000, 0)
