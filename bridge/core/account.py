"""Answers the requests about the login."""

from collections.abc import Callable
from functools import partial

from attrs import evolve

from bridge.auth.sources import STORED, Source
from bridge.auth.stored import ApiKey
from bridge.auth.tokens import shown_time
from bridge.core.job import Emit, Job, Query, follow
from bridge.core.services import Services
from bridge.model.events import End, LoginUrl, Notice, Status
from bridge.model.failure import Code, FailureError, failed
from bridge.model.requests import CheckKey, Login, LoginRequest
from bridge.model.results import AccountResult, LoginResult, LogoutResult, Result


def login_job(services: Services, request: LoginRequest) -> Job:
    return Query(partial(_log_in if isinstance(request, Login) else _log_out, services))


def key_login_job(services: Services, start: Callable[[CheckKey], Job], check: CheckKey) -> Job:
    """Try the key, and then store it. So a mistyped one replaces nothing."""
    key = ApiKey(check.key)

    async def log_in(emit: Emit) -> LoginResult:
        await services.credentials.stored.check_replaceable()
        (await follow(start(check))).result_as(AccountResult)
        await services.credentials.stored.save(key)
        return _logged_in(services, emit, Source(STORED, key))

    return Query(log_in)


def _mention_override(services: Services, emit: Emit, consequence: str) -> None:
    if (variable := services.credentials.overriding_variable) and not services.settings.fake:
        emit(Notice("credential_override", f"{variable} is set, {consequence}."))


def _logged_in(services: Services, emit: Emit, source: Source) -> LoginResult:
    _mention_override(services, emit, "and is used in place of this login until you unset it")
    return LoginResult(logged_in=True, kind=source.kind, saved=not services.settings.fake)


async def _log_in(services: Services, emit: Emit) -> Result | End:
    if services.settings.runtime == "sdk":
        raise failed(
            Code.INVALID_REQUEST,
            "The SDK runtime cannot use a browser login. "
            "Run `caret-bridge login --api-key --runtime sdk`.",
        )
    login = await services.credentials.log_in_with_browser(lambda url: emit(LoginUrl(url)))
    return _logged_in(services, emit, Source(STORED, login))


async def _log_out(services: Services, emit: Emit) -> Result | End:
    removed = await services.credentials.stored.remove()
    _mention_override(services, emit, "so runs go on working until you unset it")
    return LogoutResult(removed=removed)


async def describe_account(services: Services) -> Result | End:
    source = await services.credentials.source()
    if source is None:
        return AccountResult(logged_in=False)
    found = AccountResult(logged_in=False, source=source.name, kind=source.kind)
    try:
        credential = await services.credentials.credential_of(source)
    except FailureError as error:
        return End(Status.FAILED, error.failure, found)
    ends = None if credential.expires_at is None else shown_time(credential.expires_at)
    return evolve(found, logged_in=True, account=credential.account, expires_at=ends)
