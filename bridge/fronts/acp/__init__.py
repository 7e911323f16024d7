"""The Agent Client Protocol, version 1: JSON-RPC 2.0 on standard input and output."""
