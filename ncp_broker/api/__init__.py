"""The broker's API: the MCP server, the dispatcher and the operations."""
