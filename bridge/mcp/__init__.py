"""Clients of MCP servers. The SDK is slow to import, so only `session` and `transports` do."""
