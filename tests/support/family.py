from contextlib import suppress

import psutil


def living(processes):
    """Those that still run. A container may never reap the dead."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found
