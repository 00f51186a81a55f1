"""Reversible edits to the configuration files of hosts."""
