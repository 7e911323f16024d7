"""The turn's state table. The diagram in bridge/protocol.md is drawn from it.

An error that the service states, or a broken frame, fails the turn in any phase, so neither
is listed. A pair that is missing cannot happen.
"""

from enum import StrEnum


class Phase(StrEnum):
    WAITING = "waiting"
    STREAMING = "streaming"
    PAUSED = "paused"
    DRAINING = "draining"


class Step(StrEnum):
    OUTPUT = "text or thinking"
    CALL_OPENED = "tool_call"
    CALLS_SETTLED = "last call answered"
    TURN_ENDED = "turn ended"


class Stop(StrEnum):
    END_STREAM = "clean end-stream"
    BODY_ENDED = "stream closed"
    LINK_LOST = "link lost"
    SILENCE = "no progress"


class Ending(StrEnum):
    COMPLETED = "completed"
    COMPLETED_UNCONFIRMED = "completed with a notice"
    TRUNCATED = "protocol_error"
    LOST = "connection_lost or ping_timeout"
    STALLED = "stalled"


NEXT_PHASE: dict[Phase, dict[Step, Phase]] = {
    Phase.WAITING: {
        Step.OUTPUT: Phase.STREAMING,
        Step.CALL_OPENED: Phase.PAUSED,
        Step.TURN_ENDED: Phase.DRAINING,
    },
    Phase.STREAMING: {
        Step.OUTPUT: Phase.STREAMING,
        Step.CALL_OPENED: Phase.PAUSED,
        Step.TURN_ENDED: Phase.DRAINING,
    },
    Phase.PAUSED: {
        Step.OUTPUT: Phase.PAUSED,
        Step.CALL_OPENED: Phase.PAUSED,
        Step.CALLS_SETTLED: Phase.STREAMING,
        Step.TURN_ENDED: Phase.DRAINING,
    },
    # Observed: checkpoints and KV follow turn_ended, and an error still can.
    Phase.DRAINING: {
        Step.OUTPUT: Phase.DRAINING,
        Step.TURN_ENDED: Phase.DRAINING,
    },
}

ENDINGS: dict[Phase, dict[Stop, Ending]] = {
    Phase.WAITING: {
        Stop.END_STREAM: Ending.TRUNCATED,
        Stop.BODY_ENDED: Ending.TRUNCATED,
        Stop.LINK_LOST: Ending.LOST,
        Stop.SILENCE: Ending.STALLED,
    },
    Phase.STREAMING: {
        Stop.END_STREAM: Ending.COMPLETED,
        Stop.BODY_ENDED: Ending.TRUNCATED,
        Stop.LINK_LOST: Ending.LOST,
        Stop.SILENCE: Ending.STALLED,
    },
    # The service waits for us here, so its silence ends nothing.
    Phase.PAUSED: {
        Stop.END_STREAM: Ending.TRUNCATED,
        Stop.BODY_ENDED: Ending.TRUNCATED,
        Stop.LINK_LOST: Ending.LOST,
    },
    Phase.DRAINING: {
        Stop.END_STREAM: Ending.COMPLETED,
        Stop.BODY_ENDED: Ending.COMPLETED_UNCONFIRMED,
        Stop.LINK_LOST: Ending.COMPLETED_UNCONFIRMED,
        Stop.SILENCE: Ending.COMPLETED_UNCONFIRMED,
    },
}
