"""The built command. It gives the user's variables back, and then is the bridge or its program."""

import os
import sys

from bridge.programs import FLAG, run_own_program


def restore_environment() -> None:
    """Undo what PyInstaller has set, so that no child inherits it, however it is started.

    With our folder in LD_LIBRARY_PATH, a user's git or curl would load our OpenSSL. Our own
    libraries are still found, since the loader has read that variable already.
    """
    ours = ("_PYI_", "LD_LIBRARY_PATH_ORIG")
    users = {
        name: text for name, text in sys.first_environment.items() if not name.startswith(ours)
    }
    # The folder's name may hold the separator, so the list is not split.
    if (libraries := users.get("LD_LIBRARY_PATH", "")).startswith(sys._MEIPASS):
        users["LD_LIBRARY_PATH"] = libraries.removeprefix(sys._MEIPASS).removeprefix(":")
        if not users["LD_LIBRARY_PATH"]:
            del users["LD_LIBRARY_PATH"]
    for name in os.environ.keys() - users.keys():
        del os.environ[name]
    os.environ.update(users.items() - os.environ.items())
    if sys.platform == "win32":
        import ctypes

        # Children inherit the folder that SetDllDirectory names, but not an added one.
        os.add_dll_directory(sys._MEIPASS)
        ctypes.windll.kernel32.SetDllDirectoryW(None)


restore_environment()
if sys.argv[1:2] == [FLAG]:
    del sys.argv[1]
    run_own_program()
else:
    from bridge.cli.main import main

    sys.exit(main())
