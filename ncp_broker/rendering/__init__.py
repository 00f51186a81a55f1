"""Rendering of the text that models read, within token budgets."""
