"""One bridge on the fake SDK Bridge for a whole module, and short names for what it is played."""

import base64
import uuid

import pytest

from tests.support.calls import until
from tests.support.sdk_rig import SdkRig
from tests.support.steps import do

PNG = b"\x89PNG\r\n\x1a\n picture"
IMAGE = {"type": "image", "mime_type": "image/png", "data": base64.b64encode(PNG).decode()}
RESULTS = do("text", text="{{results}}")


@pytest.fixture(scope="module", name="module_rig")
def module_rig_fixture():
    with SdkRig() as rig:
        yield rig


@pytest.fixture(name="rig")
def rig_fixture(module_rig):
    yield module_rig
    until(lambda: not module_rig.host.stats()["streams"])
    module_rig.assert_nothing_left()


def fresh_name():
    return str(uuid.uuid4())


def last_run(rig):
    return rig.fake.wait_idle()["runs"][-1]


def last_message(rig):
    return rig.fake.requests("Send")[-1]["message"]


def update(kind, **fields):
    return do("sdk_frame", json={"interactionUpdate": {"type": kind, "update": fields}})


def calls(*names, **fields):
    return do("tools", calls=[{"name": name, "arguments": {}} for name in names], **fields)


def builtin(name, **arguments):
    return do("tools", calls=[{"name": name, "arguments": arguments}])
