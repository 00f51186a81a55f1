"""The `ncp` command. It is a client of the socket, and defers heavy imports to keep its startup time low."""
