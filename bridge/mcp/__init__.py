"""Clients of MCP servers. The SDK is slow to import, so `pool` loads `session` on first use."""
