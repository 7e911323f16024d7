"""The agent's built-in calls, carried out by the tools of an HTTP client."""
