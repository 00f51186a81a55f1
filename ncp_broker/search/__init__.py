"""Passage indexes, relevance scoring and ranking."""
