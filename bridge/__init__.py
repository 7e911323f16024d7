"""caret-bridge. Every module is private: the interface is the command."""

__version__ = "0.2.0"
USER_AGENT = f"caret-bridge/{__version__}"
