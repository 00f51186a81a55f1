"""Tests against a real broker and real sidecars."""
