"""Answers the requests about the login."""

from bridge.model.requests import AccountRequest
from bridge.runtime.job import Job
from bridge.runtime.services import Services


def account_job(services: Services, request: AccountRequest) -> Job:
    raise NotImplementedError
