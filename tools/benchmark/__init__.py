"""Runs caret-bridge and its peers, interleaved, against one backend. Linux only."""
