"""Parsers and assertions for the results of tools and commands."""

import re

from tests.support.environment import parse_note_ids, wait_until

EMPTY_INBOX_TEXT = "No mail."
# Concatenated so that secret scanners do not report this file.
FAKE_GITHUB_TOKEN = "ghp_" + "a1B2" * 9


def get_claim_holders(environment):
    """Return the address of the holder of each claimed path, in the order of `ncp claims`."""
    return {claim["path"]: claim["holder"] for claim in environment.run_cli_json("claims")["claims"]}


def recall_note_ids(environment, query, **options):
    """Return the IDs of the notes that `ncp recall` prints for `query`, in order."""
    return parse_note_ids(environment.run_cli_expecting_success("recall", "--", query, **options))


def parse_header_field(result_text, field_name):
    """Return the value of the first `field_name:VALUE` in an unindented line of `result_text`, or None."""
    match = re.search(rf"^(?:\S.*? )??{re.escape(field_name)}:(\S+)", result_text, re.MULTILINE)
    return match[1] if match else None


def list_files_containing(directory, text):
    """Return the paths of the files under `directory` that contain `text`."""
    return [path for path in directory.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def assert_inbox_empty(agent, **arguments):
    """Assert that `ncp_inbox` returns no messages to `agent`."""
    inbox = agent.read_inbox(**arguments)
    assert inbox == EMPTY_INBOX_TEXT, f"Expected an empty inbox: {inbox!r}"


def wait_until_no_peers(agent):
    """Wait until every peer of `agent`, whose results must be text, has closed."""
    wait_until(lambda: "peer:" not in agent.call_tool("ncp_peers"))
