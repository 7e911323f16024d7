"""The Connect protocol, from the client's side. No I/O."""
