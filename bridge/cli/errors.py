"""The failure that keeps a command from starting."""


class UsageError(Exception):
    """Its text is printed on stderr, and the process exits with status 2."""
