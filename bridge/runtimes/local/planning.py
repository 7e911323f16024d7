"""Works out the credential, the host and the form of the model for a run's next attempt."""

from contextlib import suppress

import trio
from attrs import frozen

from bridge.agent.selection import in_order
from bridge.auth.credentials import Credential
from bridge.core.runtime import Notify
from bridge.model.choosing import Selection, Wish, stale_models
from bridge.model.content import Content, images_of
from bridge.model.endpoint import Endpoint
from bridge.model.events import Notice
from bridge.model.failure import Code, Failure, FailureError, failed
from bridge.model.quirks import Quirks
from bridge.model.requests import Run
from bridge.runtimes.local.catalog import no_catalogue
from bridge.runtimes.local.services import LocalServices


@frozen
class Plan:
    """What the account's credential, config and catalogue make of the next attempt."""

    credential: Credential
    quirks: Quirks
    host: Endpoint
    forms: list[Selection]
    # Why the endpoint could not even be asked for the host. It counts as the attempt's failure.
    unreachable: Failure | None


def check_images(selection: Selection, content: Content) -> None:
    if not selection.takes_images and images_of(content):
        problem = f"{selection.name} takes no images, and the prompt or the history has one."
        raise failed(Code.INVALID_REQUEST, f"{problem} Choose another model.")


async def plan_attempt(
    services: LocalServices, run: Run, wishes: list[Wish], wish: Wish, notify: Notify
) -> Plan:
    """Plan an attempt with `wish`. Raises FailureError if any of `wishes` cannot be selected."""
    credential = await services.credentials.current()
    quirks = await services.routing.quirks(credential.account, services.settings.quirk)
    models = await services.catalog.of(credential.account)
    hosts = services.routing.hosts(credential, quirks)
    if hosts and not hosts.is_fresh:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(hosts.warm, credential)
            await models.warm(credential, wishes)
    else:
        await models.warm(credential, wishes)
    host = services.routing.host(credential, quirks)
    unreachable = None
    if hosts and (failure := hosts.take_failure()):
        if failure.code is Code.CONNECT_FAILED:
            unreachable = failure
            for lookup in (hosts, *models.lookups.values()):
                lookup.forget_failure()
        else:
            said = f"The service did not name an agent host, so runs go to {host.authority}"
            notify(Notice("no_config", f"{said} ({failure.code}). {failure.message}"))
    if failure := models.catalogue.take_failure():
        notify(no_catalogue(failure))
    if failure := models.listing.take_failure():
        notify(stale_models(failure))
    # A fallback that cannot be selected is refused now, and not when it is needed.
    selected = await models.select(credential, wishes)
    for first, *_ in selected:
        check_images(first, run.prompt)
    forms = in_order(selected[wishes.index(wish)], quirks)
    return Plan(credential, quirks, host, forms, unreachable)


async def has_moved(services: LocalServices, plan: Plan) -> bool:
    """Ask the service for its agent host again, and say whether that is another one."""
    if hosts := services.routing.hosts(plan.credential, plan.quirks):
        with suppress(FailureError):
            await hosts.fetch(plan.credential)
    return services.routing.host(plan.credential, plan.quirks) != plan.host
