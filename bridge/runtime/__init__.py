"""Open requests, and the tasks that carry each to its one end."""
