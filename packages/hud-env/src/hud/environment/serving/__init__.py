"""The server's side of the wire protocol: connections, sessions and running templates."""
