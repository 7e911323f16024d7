"""Cursor's agent protocol: what to send, and what the answers mean. No I/O."""
