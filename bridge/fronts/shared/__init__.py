"""What more than one front needs."""
