"""What a model is told of the machine that the bridge runs on."""

import os
import platform
from collections.abc import Mapping

from bridge.model.requests import Environment


def this_machine(environ: Mapping[str, str]) -> Environment:
    shell = environ.get("COMSPEC" if os.name == "nt" else "SHELL", "")
    return Environment(
        f"{platform.system().lower()} {platform.release()}", shell.encode(errors="replace").decode()
    )
