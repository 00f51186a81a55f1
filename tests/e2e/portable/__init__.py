"""Tests that must pass on every operating system. `tests/e2e/test_wine.py` also runs them with a Windows Python."""
