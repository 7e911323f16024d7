"""A user's Ctrl-C in the real clients. Neither sends anything but a closed socket."""

import signal

import pytest

from tests.outside.clients import Codex, Opencode
from tests.support.namespace import loopback_only
from tests.support.serve_rig import open_rig

pytestmark = [pytest.mark.outside, pytest.mark.timeout(480)]


@pytest.mark.parametrize(("make", "options"), [(Codex, ()), (Opencode.on, ("--title", "t"))])
@loopback_only
def test_ctrl_c_during_silence_cancels_upstream(tmp_path, make, options):
    with open_rig(tmp_path, scenario=["handshake", "hang"]) as rig:
        client = make(rig.server, tmp_path)
        with client.start(*client.batch, *options, "hi") as process:
            try:
                rig.fake.wait_for(lambda report: report["runs"][0]["rules"], timeout=120)
                process.send_signal(signal.SIGINT)
                rig.fake.wait_for(lambda report: report["runs"][0]["ended"] == "cancelled", 60)
            finally:
                process.kill()
