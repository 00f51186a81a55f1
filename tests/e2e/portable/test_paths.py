"""The file URI by which a sidecar identifies its working directory to the broker."""

from pathlib import Path

import pytest

from ncp_broker.os_compat.paths import parse_file_uri
from ncp_sidecar.working_directory import convert_path_to_uri
from tests.support.environment import IS_WINDOWS

ROOTS = ("C:/", "//server/a share/") if IS_WINDOWS else ("/", "/c:/\udcff\\/")


@pytest.mark.parametrize("root", ROOTS, ids=["plain-root", "unusual-root"])
@pytest.mark.parametrize("relative_path", ["", "plain/deep", "a b#c?d%3A", "café/日本"])
def test_uri_matches_pathlib_and_round_trips(root, relative_path):
    path = Path(root, relative_path)

    uri = convert_path_to_uri(path)

    assert uri == path.as_uri()
    assert parse_file_uri(uri) == path
