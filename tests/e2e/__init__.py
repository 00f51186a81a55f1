"""Tests with external programs (hosts, a browser, PostgreSQL, Wine), and long-running tests."""
