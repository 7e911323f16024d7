"""The door to the cloud runtime. The rest of it is imported on first use."""

from bridge.model.cloud import CloudRequest
from bridge.model.requests import Run
from bridge.runtime.job import Job
from bridge.runtime.services import Services


class Cloud:
    def __init__(self, services: Services) -> None:
        self._services = services

    def job_for(self, request: Run | CloudRequest) -> Job:
        raise NotImplementedError
