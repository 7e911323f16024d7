"""Checks a run against what the cloud can do, and builds its request bodies."""

import base64
import re
from collections.abc import Iterator, Sized
from typing import Any

import attrs

from bridge.model.cloud import CloudOptions
from bridge.model.content import (
    IMAGE_TYPES,
    DocumentFile,
    DocumentPart,
    FileContext,
    JsonObject,
    TextPart,
    images_of,
    member,
    present,
    secrets_in,
    text_of,
)
from bridge.model.failure import Code, failed
from bridge.model.limits import MIB
from bridge.model.requests import AUTO_MODEL, ModelChoice, Run
from bridge.model.run_fields import CLOUD_HONOURS, CLOUD_REFUSES
from bridge.runtimes.cloud.objects import list_at, text_at

_MAX_IMAGE_BYTES = 15 * MIB
_BUILT_IN_SUBAGENTS = ("explore", "debug", "shell", "computerUse")


def _too_many(name: str, items: Sized, limit: int) -> Iterator[str]:
    if len(items) > limit:
        yield f"{name}: the cloud takes at most {limit}."


def _has_credentials(url: str | None) -> bool:
    return bool(re.match(r"[^/]*//[^/]*@", url or ""))


def _repo_problems(options: CloudOptions) -> Iterator[str]:
    yield from _too_many("cloud.repos", options.repos, 20)
    for repo in options.repos:
        # An empty ref, as from a variable that is not set, would mean the default branch.
        for name, text in attrs.asdict(repo).items():
            if text is not None and not text.strip():
                yield f"cloud.repos: a {name} is empty."
        if repo.ref and repo.pr_url:
            yield "cloud.repos: the cloud ignores a ref beside a pr_url. Give only one of them."
    place = options.environment
    if place and place.type == "cloud" and place.name and options.repos:
        yield "cloud.repos: a named cloud.environment brings its own repositories."
    if place and place.name is not None and not place.name.strip():
        yield "cloud.environment: the name is empty."


def _option_problems(options: CloudOptions) -> Iterator[str]:
    yield from _repo_problems(options)
    yield from _too_many("cloud.env_vars", options.env_vars, 50)
    if options.env_vars and options.environment and options.environment.type == "machine":
        yield "cloud.env_vars: an environment of the type machine never gets them. Set them there."
    for name, value in options.env_vars.items():
        if not 0 < len(name.encode()) <= 255 or name.startswith("CURSOR_"):
            yield "cloud.env_vars: a name has 1 to 255 bytes, and does not start with CURSOR_."
        elif not 0 < len(value.encode()) <= 4096:
            yield f"cloud.env_vars: the value of {name[:80]!r} must have 1 to 4096 bytes."


def _field_problems(run: Run) -> Iterator[str]:
    plain = Run(prompt=(TextPart("."),))
    # An empty history asks for a fresh start, which a new agent is and a follow-up cannot be.
    is_fresh = run.history == () and not (run.conversation or (run.cloud and run.cloud.agent))
    for name in attrs.fields_dict(Run):
        is_given = getattr(run, name) != getattr(plain, name)
        if is_given and name not in CLOUD_HONOURS and not (name == "history" and is_fresh):
            yield f"{name}: a cloud run cannot take it. {CLOUD_REFUSES[name]}"


def _problems(run: Run) -> Iterator[str]:
    yield from _field_problems(run)
    if run.mode == "ask":
        yield "mode: the cloud has only agent and plan."
    has_document = any(
        isinstance(part, DocumentPart | DocumentFile | FileContext) for part in run.prompt
    )
    if not (text_of(run.prompt).strip() or has_document):
        yield "prompt: a cloud run needs text."
    if any(choice.model == AUTO_MODEL and choice.model_params for choice in run.choices):
        yield "model_params: a cloud run takes them only with a named model."
    images = images_of(run.prompt)
    yield from _too_many("prompt's images", images, 5)
    if any(i.mime_type not in IMAGE_TYPES or len(i.data) > _MAX_IMAGE_BYTES for i in images):
        yield "prompt: the cloud takes PNG, JPEG, GIF and WebP images of up to 15 MiB."
    yield from _too_many("mcp_servers", run.mcp_servers, 50)
    for name, server in run.mcp_servers.items():
        if server.cwd:
            yield f"mcp_servers: {name[:80]!r} has a cwd, which the cloud cannot take."
        if _has_credentials(server.url):
            yield f"mcp_servers: {name[:80]!r} has credentials in its url. Use headers."
    yield from _too_many("subagents", run.subagents, 20)
    for subagent in run.subagents:
        if subagent.name in _BUILT_IN_SUBAGENTS:
            yield f"subagents: the cloud has its own {subagent.name!r}. Use another name."
    yield from _option_problems(run.cloud or CloudOptions())


def check(run: Run) -> None:
    """Raise FailureError, naming each part of the run that the cloud cannot do."""
    if problems := list(dict.fromkeys(_problems(run))):
        raise failed(Code.INVALID_REQUEST, " ".join(problems[:8]))


def check_new_agent(options: CloudOptions) -> None:
    """Refuse an option that would have no effect on a new agent.

    This is not part of `check`, since a follow-up may repeat one of its agent's options alone.
    """
    place = options.environment
    has_repo = options.repos or (place and (place.name or place.type != "cloud"))
    for name in ("auto_create_pr", "work_on_current_branch"):
        if getattr(options, name) and not has_repo:
            problem = "the agent would have no repository. Name one in cloud.repos (--repo)."
            raise failed(Code.INVALID_REQUEST, f"cloud.{name}: {problem}")
    if options.skip_reviewer_request and not options.auto_create_pr:
        problem = "the cloud ignores it without cloud.auto_create_pr."
        raise failed(Code.INVALID_REQUEST, f"cloud.skip_reviewer_request: {problem}")


def secrets_of(run: Run) -> list[str]:
    """List the run's texts that must be removed from an error of the service's."""
    options = run.cloud or CloudOptions()
    found = [*secrets_in(run.prompt), *options.env_vars.values()]
    found += [subagent.prompt for subagent in run.subagents]
    found += [repo.url for repo in options.repos if _has_credentials(repo.url)]
    for server in run.mcp_servers.values():
        found += [*server.env.values(), *server.headers.values()]
    return found


def turn_body(run: Run, model: JsonObject | None) -> JsonObject:
    """Build the part of the body that both a create and a follow-up take."""
    images = [
        {"data": base64.b64encode(image.data).decode(), "mimeType": image.mime_type}
        for image in images_of(run.prompt)
    ]
    servers = [
        present(
            name=name,
            type="http" if server.url else "stdio",
            url=server.url or None,
            headers=server.headers or None,
            command=server.command or None,
            args=list(server.args) or None,
            env=server.env or None,
        )
        for name, server in run.mcp_servers.items()
    ]
    return present(
        prompt=present(text=text_of(run.prompt), images=images or None),
        model=model,
        # Always sent: a follow-up without it would stay in an earlier turn's plan mode.
        mode=run.mode,
        mcpServers=servers or None,
    )


def agent_options(run: Run) -> dict[str, JsonObject]:
    """Build the parts of the body that only a create takes, by the name of the host's field."""
    options = run.cloud or CloudOptions()
    repos = [
        present(url=repo.url, startingRef=repo.ref, prUrl=repo.pr_url) for repo in options.repos
    ]
    subagents = [present(**attrs.asdict(subagent)) for subagent in run.subagents]
    place = options.environment and present(**attrs.asdict(options.environment))
    parts = {
        "cloud.repos": present(repos=repos or None),
        "cloud.environment": present(env=place),
        "cloud.env_vars": present(envVars=options.env_vars or None),
        "cloud.auto_create_pr": present(autoCreatePR=options.auto_create_pr),
        "cloud.work_on_current_branch": present(workOnCurrentBranch=options.work_on_current_branch),
        "cloud.skip_reviewer_request": present(skipReviewerRequest=options.skip_reviewer_request),
        "subagents": present(customSubagents=subagents or None),
    }
    return {name: part for name, part in parts.items() if part}


def names_a_commit(run: Run) -> bool:
    repos = run.cloud.repos if run.cloud else ()
    return any(re.fullmatch(r"[0-9a-fA-F]{7,64}", repo.ref or "") for repo in repos)


def _params(variant: Any) -> dict[str, str]:
    pairs = ((text_at(p, "id"), text_at(p, "value")) for p in list_at(variant, "params"))
    return {name: value for name, value in pairs if name and value}


def completed_params(choice: ModelChoice, listing: list[Any]) -> dict[str, str]:
    """Return the parameters of the fitting variant nearest the default, or else those given.

    The API is reported to take only the whole parameters of a listed variant.
    """
    given = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in choice.model_params.items()
    }
    rows = (row for row in listing if choice.model in (member(row, "id"), *list_at(row, "aliases")))
    listed = list_at(next(rows, None), "variants")
    variants = [_params(variant) for variant in listed]
    known = {name for variant in variants for name in variant}
    if "effort" in given and "effort" not in known and "reasoning" in known - given.keys():
        given["reasoning"] = given.pop("effort")
    default = next((_params(variant) for variant in listed if member(variant, "isDefault")), {})
    fitting = [variant for variant in variants if given.items() <= variant.items()]
    return max(fitting, key=lambda variant: len(variant.items() & default.items()), default=given)
