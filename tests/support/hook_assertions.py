"""Test data and assertions that the tests of hooks share."""

FAKE_GITHUB_TOKEN = "ghp_" + "a1B2" * 9


def assert_no_home_file_contains(environment, text):
    file_paths = [path for path in environment.home.path.rglob("*") if path.is_file()]
    assert [path for path in file_paths if text.encode() in path.read_bytes()] == []
