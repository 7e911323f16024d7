"""Reads a whole folder, to compare it with its later self."""

import stat


def tree_of(root, prefix=""):
    """The mode and the bytes or target of every path below `root`. It follows no link."""
    found = {}
    for path in root.iterdir():
        mode, name = path.lstat().st_mode, prefix + path.name
        if stat.S_ISDIR(mode):
            found |= {name: (mode, None)} | tree_of(path, f"{name}/")
        elif stat.S_ISLNK(mode):
            found[name] = mode, str(path.readlink())
        else:
            found[name] = mode, path.read_bytes()
    return found
