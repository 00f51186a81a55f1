"""Handling of host events: chat state transitions and edit conflicts."""
