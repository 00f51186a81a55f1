"""Argument models that several operations share."""
