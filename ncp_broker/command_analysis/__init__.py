"""Parsing of shell commands, to predict the files that they change."""
