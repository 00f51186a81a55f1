"""Helpers that the test tiers share. This package contains no tests."""
