"""Writes the one user message of a Send. The child has no other place for instructions or history.

Nothing is ever left out: what cannot go whole is refused.
"""

import base64
import json
from collections.abc import Mapping, Sequence

from bridge.model.briefing import Briefing
from bridge.model.content import (
    Content,
    JsonObject,
    Message,
    TextPart,
    UserMessage,
    images_of,
    is_empty,
    text_of,
)
from bridge.model.failure import Code, FailureError, failed
from bridge.model.limits import KIB, MAX_MESSAGE_BYTES, MIB
from bridge.model.requests import Environment, Run
from bridge.model.retelling import retold, steps_of, tagged
from bridge.runtimes.sdk.options import PROVIDER, Offer
from bridge.store.records import digest

# Reported: a message of 256 KB was answered, and one of 1 MB timed out.
MAX_RECORD_CHARACTERS = 768 * KIB
# About a million tokens, which no model's window exceeds.
_MAX_TEXT_CHARACTERS = 4 * MIB
# Reported: schemas in the prompt spare the model a look-up. Longer ones cost more than that.
_MAX_SCHEMA_CHARACTERS = 64 * KIB

_SOURCE = {"from": "the program that you are working in", "holds": "for all later turns too"}
_NO_FOLDER = "The working folder that you were told of before is an empty stand-in. Ignore it."
_CUT_OFF = (
    "Your last turn was cut off. If you remember a part of what follows, it happened only once."
)

# Each part of the instructions, by its tag.
Instructions = Mapping[str, str]


def _tools(offer: Offer) -> str:
    if not offer.tools:
        return ""
    lines = [
        json.dumps({"name": name} | definition, ensure_ascii=False)
        for name, definition in offer.definitions.items()
    ]
    if sum(map(len, lines)) > _MAX_SCHEMA_CHARACTERS:
        lines = [", ".join(offer.tools)]
    renamed = [
        f"{json.dumps(each.tool.name, ensure_ascii=False)} is called {name} here."
        for name, each in offer.tools.items()
        if name != each.tool.name and not (each.is_builtin or each.served)
    ]
    lead = f'Your own file and shell tools are off. Use these, of the MCP server "{PROVIDER}":'
    return "\n".join([lead, *lines, *renamed])


def _environment(run: Run, briefing: Briefing, own: Environment, *, has_tools: bool) -> str:
    if not (has_tools or run.workspace or run.environment != Environment()):
        return ""
    shell, git = briefing.shell, briefing.git
    facts = {
        "Workspace": run.workspace,
        "Operating system": run.environment.os or own.os,
        "Shell": shell.program if shell else run.environment.shell or own.shell,
        "Commands run in a sandbox": "yes" if shell and shell.is_confined else "",
        "Output of background commands": shell and shell.terminals_folder,
        "Git branch": git and git.branch,
        "Git status": git and git.status and f"\n{git.status}",
    }
    return "\n".join([_NO_FOLDER, *(f"{name}: {fact}" for name, fact in facts.items() if fact)])


def instructions_for(run: Run, briefing: Briefing, offer: Offer, own: Environment) -> Instructions:
    """Return what the model must know. `own` fills in what the run omits of its machine."""
    parts = {
        "instructions": briefing.in_words(),
        "tools": _tools(offer),
        "environment": _environment(run, briefing, own, has_tools=bool(offer.tools)),
    }
    return {tag: text for tag, text in parts.items() if text}


def digests_of(instructions: Instructions) -> dict[str, str]:
    return {tag: digest(text) for tag, text in instructions.items()}


def _news(instructions: Instructions, told: Mapping[str, str]) -> Content:
    """Return the instructions that an agent lacks. `told` has the digests of those that it has."""
    changed = {tag: text for tag, text in instructions.items() if digest(text) != told.get(tag)}
    changed |= {tag: "None any more." for tag in told if tag not in instructions}
    about = _SOURCE | ({"replaces": "any earlier one"} if told else {})
    return tuple(TextPart(tagged(tag, text, **about)) for tag, text in changed.items())


def record_of(messages: Sequence[Message]) -> Content | None:
    """Return the messages as the start of a prompt, or None if they are too long for one."""
    if sum(len(text_of(message.content)) for message in messages) > MAX_RECORD_CHARACTERS:
        return None
    record = retold(steps_of(messages)) if messages else ()
    return record if len(text_of(record)) <= MAX_RECORD_CHARACTERS else None


def too_long() -> FailureError:
    return failed(
        Code.CONTEXT_OVERFLOW,
        f"The history has to be sent again, and is over {MAX_RECORD_CHARACTERS // KIB} KiB of "
        "text, the limit of the SDK runtime. Shorten it, or start a new conversation.",
    )


def only_asks(messages: Sequence[Message]) -> bool:
    return all(isinstance(message, UserMessage) for message in messages)


def composed(
    instructions: Instructions,
    told: Mapping[str, str],
    record: Content,
    prompt: Content,
    *,
    was_cut_off: bool = False,
) -> Content:
    """Return all that an agent must read: the instructions it lacks, a record, and the prompt."""
    note = (TextPart(tagged("note", _CUT_OFF)),) if was_cut_off else ()
    asked = (TextPart("Continue from there."),) if is_empty(prompt) else prompt
    return (*_news(instructions, told), *note, *record, *asked)


def user_message(content: Content) -> JsonObject:
    """Return the child's form of text and images. Raises FailureError if that is too long."""
    text, images = text_of(content), images_of(content)
    if len(text) > _MAX_TEXT_CHARACTERS:
        problem = f"The prompt, with all before it, is over {_MAX_TEXT_CHARACTERS // MIB} MiB"
        raise failed(Code.CONTEXT_OVERFLOW, f"{problem}, the limit of the SDK runtime. Shorten it.")
    if sum(len(image.data) for image in images) > MAX_MESSAGE_BYTES:
        problem = f"The images, with those of the history, are over {MAX_MESSAGE_BYTES // MIB} MiB"
        raise failed(Code.CONTEXT_OVERFLOW, f"{problem}, the limit of the SDK runtime. Send fewer.")
    attached = [
        {"data": {"data": base64.b64encode(image.data).decode(), "mimeType": image.mime_type}}
        for image in images
    ]
    return {"text": text, "images": attached} if attached else {"text": text}
