"""Each front translates one dialect to requests and events, and does nothing else."""
