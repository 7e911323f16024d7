"""A fake of the agent service, driven by scenarios: see docs/scenarios.md.

It shares only the schema with the bridge, so that a framing bug cannot cancel out.
"""
