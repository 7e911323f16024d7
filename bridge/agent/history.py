"""A transcript as the service wants it: content in blobs, and a state that lists their ids."""

import hashlib
import uuid
from collections.abc import Callable, Sequence

from bridge.agent.fitting import Fitting, cut
from bridge.agent.roots import Step, encode, folded, roots_of, steps_of, user_root
from bridge.model.content import (
    AssistantMessage,
    Content,
    Message,
    TextPart,
    UserMessage,
    is_empty,
    text_of,
)
from bridge.model.events import Notice
from bridge.model.frozen import frozen
from bridge.model.limits import KIB
from bridge.pb import conversation_pb2 as pb

# Reported: third-party models refused 208 roots. These are the bounds that one client keeps to.
MAX_ROOTS = 192
MAX_ROOT_BYTES = 512 * KIB

_DEFAULT_SYSTEM = "You are a helpful assistant."
# Of a system prompt that takes over half the room. The model gets it whole as a rule.
_SYSTEM_EXCERPT = 16 * KIB
# For the words around the folded steps.
_FRAME_BYTES = 256


@frozen
class Replay:
    state: pb.ConversationState
    blobs: dict[bytes, bytes]
    prompt: Content
    # Of all that the model will read before the prompt.
    size: int
    # Says what did not fit.
    notice: Notice | None


def _system_root(system: str) -> bytes:
    root = encode({"role": "system", "content": system or _DEFAULT_SYSTEM})
    return root if len(root) <= MAX_ROOT_BYTES // 2 else _system_root(cut(system, _SYSTEM_EXCERPT))


def _recap(fitting: Fitting, title: str) -> Content:
    steps = fitting.steps[fitting.dropped : fitting.fold]
    gap = [TextPart("[Earlier messages were left out here.]")] * bool(fitting.dropped)
    heading = [TextPart(title)] * bool(steps)
    return (*gap, *heading, *(part for step in steps for part in folded(step)))


def _turns(steps: Sequence[Step], keep: Callable[[bytes], bytes]) -> list[bytes]:
    turns: list[pb.ConversationTurn.AgentTurn] = []
    for message in (step.message for step in steps):
        text = text_of(message.content)
        if isinstance(message, UserMessage):
            message_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{len(turns)}:{text}"))
            asked = pb.UserMessage(text=text, message_id=message_id).SerializeToString()
            turns.append(pb.ConversationTurn.AgentTurn(user_message=keep(asked)))
        elif isinstance(message, AssistantMessage) and turns and text:
            step = pb.ConversationStep(assistant_message={"text": text})
            turns[-1].steps.append(keep(step.SerializeToString()))
    return [
        keep(pb.ConversationTurn(agent_conversation_turn=turn).SerializeToString())
        for turn in turns
    ]


def _notice(losses: Sequence[str]) -> Notice | None:
    said = (
        f"The history is over the {MAX_ROOT_BYTES // KIB} KiB that the service takes at once, "
        f"so the model does not get {'; '.join(losses)}. A summary in their place would help."
    )
    return Notice("history_trimmed", said) if losses else None


def replay(
    system: str,
    history: Sequence[Message],
    prompt: Content,
    *,
    flat: bool = False,
    title: str = "The conversation so far:",
) -> Replay:
    """The same transcript always gives the same ids, which keeps the service's cache warm.

    With `flat`, the history goes as text at the start of the prompt.
    """
    blobs = {}

    def keep(data: bytes) -> bytes:
        blob_id = hashlib.sha256(data).digest()
        blobs[blob_id] = data
        return blob_id

    roots = [_system_root(system)]
    fitting = Fitting(
        steps_of(history),
        # Less the system's root and the recap's.
        roots=0 if flat else MAX_ROOTS - 2,
        room=MAX_ROOT_BYTES - len(roots[0]) - _FRAME_BYTES,
    )
    recap, whole = _recap(fitting, title), fitting.steps[max(fitting.fold, fitting.dropped) :]
    in_prompt = 0
    if recap and flat:
        lead = "Continue from there." if is_empty(prompt) else "The new message:"
        prompt, in_prompt = (*recap, TextPart(lead), *prompt), len(text_of(recap))
    elif recap:
        roots.append(encode(user_root(recap)))
    roots += [root for step in whole for root in roots_of(step)]
    state = pb.ConversationState(
        root_prompt_messages_json=list(map(keep, roots)), turns=_turns(whole, keep)
    )
    return Replay(state, blobs, prompt, in_prompt + sum(map(len, roots)), _notice(fitting.losses))
