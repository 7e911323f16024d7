"""Judges our hosts and two other clients of the service with `caret-bridge conform`."""
