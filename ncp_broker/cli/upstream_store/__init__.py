"""Conversion of a neural-context-protocol ("upstream") store to the records of an NCP export."""
