"""The processes that start often: the stdio server, the hook and the broker's client. Standard library only."""

__version__ = "0.2.0"
