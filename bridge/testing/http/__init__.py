"""The fake's HTTP/2 and HTTP/1.1 servers, behind one interface that can also misbehave."""
