"""Runs caret-bridge and opencode-cursor-oauth, interleaved, against one backend. Linux only."""
