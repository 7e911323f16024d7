"""The doctor's checks of the agent endpoint: the way there, the credential, and the account."""

import stat
import sys
from contextlib import suppress

import trio

from bridge.auth.credentials import Credential
from bridge.auth.sources import STORED
from bridge.auth.tokens import shown_time
from bridge.core.trial import described
from bridge.model.failure import FailureError
from bridge.model.quirks import DISPUTES, settled
from bridge.model.requests import Finding, Report
from bridge.net.probe import LinkProbe, milliseconds_since
from bridge.runtimes.local.services import LocalServices
from bridge.system.files import on_disk


class Diagnosis:
    """The checks that spend no turn. It lives for one call of `run`."""

    def __init__(self, services: LocalServices, report: Report) -> None:
        self._services = services
        self._settings = services.settings
        self._report = report
        self._host = self._settings.run_endpoint

    async def run(self) -> bool:
        """Report each finding as it is made, and return whether a turn could be tried."""
        settings, dialler = self._settings, self._services.client.dialler
        is_reachable = await LinkProbe(settings, dialler, settings.endpoint, self._report).run()
        credential = await self._check_credential()
        if credential and is_reachable:
            await self._check_models(credential)
            await self._check_config(await self._services.credentials.current())
        else:
            self._report(Finding("listing", "skipped", "An earlier check failed."))
        if self._host != settings.endpoint:
            await LinkProbe(settings, dialler, self._host, self._report_for_agent).run()
        return bool(credential and is_reachable)

    def _report_for_agent(self, finding: Finding) -> None:
        self._report(Finding(f"agent {finding.check}", finding.status, finding.detail))

    async def _check_credential(self) -> Credential | None:
        credentials = self._services.credentials
        try:
            source = await credentials.source()
            credential = await credentials.credential_of(source)
        except FailureError as error:
            self._report(Finding("credential", "failed", described(error.failure)))
            return None
        assert source
        finding = Finding("credential", "ok", f"{source.name} ({source.kind}).")
        if credential.expires_at is not None:
            ends = f"{finding.detail} The token ends at {shown_time(credential.expires_at)}."
            finding = Finding("credential", "ok", ends)
        if source.name == STORED and sys.platform != "win32":
            path = credentials.stored.path
            with suppress(OSError):
                if (await on_disk(path.stat)).st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                    exposed = f"{finding.detail} Other users may read it: chmod 600 {path}"
                    finding = Finding("credential", "warning", exposed)
        self._report(finding)
        return credential

    async def _check_models(self, credential: Credential) -> None:
        models = await self._services.catalog.of(credential.account)
        for check, lookup in models.lookups.items():
            began = trio.current_time()
            try:
                count = len(await self._services.with_renewal(lookup.fetch))
            except FailureError as error:
                detail = described(error.failure)
                self._report(Finding(check, "failed" if check == "listing" else "warning", detail))
                continue
            if count:
                listed = "1 model" if count == 1 else f"{count} models"
                self._report(Finding(check, "ok", f"{listed} in {milliseconds_since(began)}."))
            else:
                self._report(Finding(check, "warning", "No model is listed. auto may still work."))

    async def _check_config(self, credential: Credential) -> None:
        routing = self._services.routing
        if lookup := routing.hosts(credential, settled([])):
            try:
                hosts = ", ".join(host.authority for host in await lookup.fetch(credential))
                self._report(Finding("config", "ok", f"The account's agent hosts: {hosts}."))
            except FailureError as error:
                self._report(Finding("config", "warning", described(error.failure)))
        quirks = await routing.quirks(credential.account, self._settings.quirk)
        self._host = routing.host(credential, quirks)
        saved = await routing.saved_quirks(credential.account)
        defaults = [sides[0] for sides in DISPUTES.values()]
        if unusual := ", ".join(quirk for quirk in saved if quirk not in defaults):
            self._report(Finding("saved probe", "ok", f"An earlier probe saved: {unusual}."))
