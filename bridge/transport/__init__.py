"""Sockets, TLS, HTTP and standard streams, on Trio."""
