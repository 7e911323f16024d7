"""Arguments and wiring. A command is imported only when it is run."""
