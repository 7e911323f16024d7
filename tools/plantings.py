"""The bugs that plant_bugs.py plants, each with the test that has to catch it."""

from pathlib import Path
from typing import NamedTuple


class Planting(NamedTuple):
    name: str
    file: str
    right: str
    wrong: str
    test: str

    def misfit(self, root: Path) -> str | None:
        file = root / self.file
        count = file.read_text().count(self.right) if file.exists() else 0
        if count == 1:
            return None
        return (
            f"{self.name!r} no longer applies: {self.file} holds {self.right!r} {count} times, "
            "not once. Update tools/plantings.py."
        )


_ATTEMPT = "bridge/runtimes/local/attempt.py"
_WATCHDOG = "bridge/core/watchdog.py"
_JOB = "bridge/core/job.py"
_FAULTS = "tests/runtimes/local/faults"
_ENDINGS = f"{_FAULTS}/test_endings.py::test_an_answer_keeps_its_text_and_ends_with_the_true_reason"
_CLOCKS = f"{_FAULTS}/test_clocks.py::test_"
_PHASES = f"{_FAULTS}/test_phases.py::test_"
_FIELD = f"{_FAULTS}/test_field_failures.py::test_"
_MACHINE = "tests/fuzz/test_lifecycle.py"

PLANTINGS = [
    Planting(
        "no end-stream check",
        _ATTEMPT,
        "Stop.END_STREAM if decoder.ended_cleanly else stop",
        "Stop.END_STREAM if decoder.body_ended else stop",
        _ENDINGS,
    ),
    Planting("a cut frame passes", _ATTEMPT, "decoder.check_whole()", "pass", _ENDINGS),
    Planting(
        "trailers are ignored",
        "bridge/connect/response.py",
        "case Trailers() if not self._refusal:",
        "case Trailers() if False:",
        _ENDINGS,
    ),
    Planting(
        "a graceful GOAWAY ends the run",
        "bridge/net/http2/session.py",
        "if error_code:",
        "if True:",
        _ENDINGS,
    ),
    Planting(
        "a retry repeats output",
        "bridge/runtimes/local/execution.py",
        "turn and turn.has_output",
        "False",
        _ENDINGS,
    ),
    Planting(
        "the result is settled at turn_ended",
        _ATTEMPT,
        "await self._watchdog.wait_out_grace()",
        "pass",
        _CLOCKS + "a_late_error_still_fails_the_run",
    ),
    Planting(
        "a heartbeat counts as progress",
        "bridge/agent/turn.py",
        'case None | "heartbeat":',
        "case None:",
        _CLOCKS + "a_stall_comes_at_its_deadline_with_text_and_usage_kept",
    ),
    Planting(
        "the stall clock runs in a tool pause",
        "bridge/agent/turn.py",
        "(Phase.PAUSED, Phase.DRAINING)",
        "(Phase.DRAINING,)",
        _CLOCKS + "a_tool_may_take_ten_stall_periods_with_heartbeats_throughout",
    ),
    Planting(
        "the stall clock runs while the host is behind",
        _WATCHDOG,
        "self.host_is_behind or ",
        "",
        _PHASES + "a_host_that_stops_reading_loses_nothing_and_blames_nobody",
    ),
    Planting(
        "the grace has no cap",
        _WATCHDOG,
        "_MAX_GRACES = 5",
        "_MAX_GRACES = 1e9",
        _CLOCKS + "the_grace_is_extended_only_by_state_and_only_so_far",
    ),
    Planting(
        "a freeze counts against the peer",
        "bridge/system/awake.py",
        "1.5 * tick",
        "1e9",
        _CLOCKS + "an_hour_of_sleep_is_not_held_against_the_service",
    ),
    Planting(
        "an unanswered PING is forgiven",
        "bridge/net/http2/connection.py",
        "pinged and silence >= timeout",
        "False",
        _CLOCKS + "a_dead_link_is_found_in_any_phase",
    ),
    Planting(
        "cleanup runs twice",
        _ATTEMPT,
        "await self._clean_up()",
        "await self._clean_up(); await self._clean_up()",
        _MACHINE,
    ),
    Planting(
        "the stream is never closed",
        _ATTEMPT,
        "await self._call.close(healthy=not faulty)",
        "pass",
        _MACHINE,
    ),
    Planting("an ended run keeps its entry", _JOB, "    on_over()\n", "    pass\n", _MACHINE),
    Planting(
        "a cancelled run gets no end",
        _JOB,
        "self.backlog.put(end)",
        "end.status == 'cancelled' or self.backlog.put(end)",
        _MACHINE,
    ),
    Planting(
        "the end is written twice",
        "bridge/fronts/stdio/writer.py",
        "self.put(event_lines(request_id, backlog.take()))",
        "self.put(event_lines(request_id, (last := backlog.take()) + last[-1:]))",
        _MACHINE,
    ),
    Planting(
        "a failure overtakes the text before it",
        "bridge/net/link.py",
        "self._failure, self.ended = failure, True",
        "self._failure, self.ended, self._parts = failure, True, []",
        _PHASES + "a_fault_waits_behind_the_text_that_the_host_has_not_read",
    ),
    Planting(
        "a cancel is not told to the service",
        _ATTEMPT,
        "self._send(effects.CANCEL)",
        "pass",
        _FIELD + "a_cancel_reaches_the_service_once_and_closes_the_stream",
    ),
    Planting(
        "no back-pressure",
        _ATTEMPT,
        "if backlog.full:",
        "if False:",
        _PHASES + "cancel_reaches_the_service_while_the_host_is_not_reading",
    ),
]
