"""The generated files in the repository match their generators."""

from ncp_broker.rendering.tokenizer import TOKEN_TABLE_PATH
from scripts import build_token_table, generate


def test_generated_manifests_and_reference_pages_are_current():
    expected_contents = generate.generate_files()

    stale_names = [path.name for path, content in expected_contents.items() if path.read_text("utf-8") != content]

    assert not stale_names, "Run `python scripts/generate.py`."


def test_token_table_matches_reference_vocabulary():
    assert TOKEN_TABLE_PATH.read_bytes() == build_token_table.build_token_table()
