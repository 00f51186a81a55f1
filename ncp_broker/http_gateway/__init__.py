"""`ncp serve`: the tools over Streamable HTTP. It runs in its own process, as a client of the broker."""
