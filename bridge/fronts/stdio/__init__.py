"""The native front: one JSON object per line, as bridge/protocol.md describes."""
