"""Collection rules and fixtures for the portable tests."""

import sys

import pytest

# On Linux, test_wine.py runs test_windows.py.
collect_ignore = [] if sys.platform == "win32" else ["test_windows.py"]


@pytest.fixture
def environment(environment):
    """Disable embedding in the root fixture, because under Wine the model takes longer to load than a test runs."""
    environment.write_user_config("[embedding]\nenabled = false")
    return environment
