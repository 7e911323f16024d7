"""Confines itself with Landlock and seccomp, and then becomes the command.

It is a program of its own, which takes `PLAN COMMAND...` and imports only the standard library.
The numbers are those of linux/landlock.h, linux/seccomp.h and linux/filter.h.
"""

import ctypes
import errno
import json
import os
import platform
import signal
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

assert sys.platform == "linux"

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_ALL_RIGHTS = (1 << 15) - 1
# Before version 3, any file could be truncated.
_OLDEST_ABI, _SCOPING_ABI = 3, 6
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# The audit architecture, and the numbers of socket, setsid and setpgid.
_MACHINES = {"x86_64": (0xC000003E, 41, 112, 109), "aarch64": (0xC00000B7, 198, 157, 154)}
_IO_URING_SETUP = 425
_FIRST_ARGUMENT = 16
# IPv4, IPv6 and netlink. Never Unix sockets: those of Docker and the like would be a way out.
_NETWORK_FAMILIES = (2, 10, 16)
_NO_NEW_PRIVS, _SET_SECCOMP = 38, 22

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes | None) -> int:
    wide = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, function)(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _all_but(path: Path, hidden: set[Path], above_hidden: set[Path]) -> Iterator[Path]:
    """Yield all under `path` but the hidden. Landlock hides only by granting everything else."""
    if path in hidden:
        return
    if path not in above_hidden:
        yield path
    else:
        with suppress(OSError):
            for child in list(path.iterdir()):
                yield from _all_but(child, hidden, above_hidden)


def _readable(tops: list[str], hidden: list[str]) -> Iterator[Path]:
    # The command lines of other processes can hold secrets. Our own number becomes the shell's.
    others = [path for path in Path("/proc").glob("[0-9]*") if path.name != str(os.getpid())]
    for top in map(Path, tops):
        inside = [
            path for path in [Path("/dev"), *map(Path, hidden), *others] if top in path.parents
        ]
        yield from _all_but(top, set(inside), {up for path in inside for up in path.parents})


def _restrict_files(readable: list[str], writable: list[str], hidden: list[str]) -> None:
    abi = _call("syscall", _CREATE_RULESET, None, 0, 1)
    if abi < _OLDEST_ABI:
        raise OSError(errno.ENOSYS, "the kernel's Landlock is too old")
    # The scope keeps signals and abstract sockets inside.
    handled = struct.pack("QQQ", _ALL_RIGHTS, 0, 3 if abi >= _SCOPING_ABI else 0)
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    reading = _READ_FILE | _READ_DIR | _EXECUTE
    grants = [(str(path), reading) for path in _readable(readable, hidden)]
    for path, rights in [*grants, *((path, _ALL_RIGHTS) for path in [*writable, *_DEVICES])]:
        with suppress(OSError):
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                granted = rights if Path(path).is_dir() else rights & _FILE_RIGHTS
                _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", granted, descriptor), 0)
            finally:
                os.close(descriptor)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def _restrict_calls(network: bool) -> None:
    if platform.machine() not in _MACHINES:
        raise OSError(errno.ENOSYS, "this processor is not supported")
    architecture, socket, setsid, setpgid = _MACHINES[platform.machine()]
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    allow, with_errno = 0x7FFF0000, 0x50000
    refuse = (answer, 0, 0, with_errno | errno.EACCES)
    program = [(load, 0, 0, 4), (if_equal, 1, 0, architecture), refuse, (load, 0, 0, 0)]
    program += [(if_at_least, 0, 1, 0x40000000), refuse]
    program += [(if_equal, 0, 1, _IO_URING_SETUP), refuse]
    # These report success and do nothing, so no process can leave the group that we will end.
    for number in (setsid, setpgid):
        program += [(if_equal, 0, 1, number), (answer, 0, 0, with_errno)]
    program += [(if_equal, 1, 0, socket), (answer, 0, 0, allow), (load, 0, 0, _FIRST_ARGUMENT)]
    for family in _NETWORK_FAMILIES if network else ():
        program += [(if_equal, 0, 1, family), (answer, 0, 0, allow)]
    program.append(refuse)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    _call("prctl", _SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)


def main() -> None:
    plan, command = json.loads(sys.argv[1]), sys.argv[2:]
    try:
        _call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
        _restrict_files(plan["readable"], plan["writable"], plan["hidden"])
        _restrict_calls(plan["network"])
        # Drops every capability, in case we are root.
        _call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
        # Python ignores these, and the command would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execv(command[0], command)
    except OSError as error:
        sys.exit(f"landlock: {error.strerror}")


if __name__ == "__main__":
    main()
