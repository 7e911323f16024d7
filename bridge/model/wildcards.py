"""Patterns for the names of tools and models, in which only `*` is special."""

from fnmatch import fnmatchcase


def matches(pattern: str, name: str) -> bool:
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))
