"""Extraction of file citations, and tracking of a cited line range through edits."""

from hypothesis import given
from hypothesis import strategies as st

from ncp_broker.notes import file_references
from ncp_broker.worktree import line_checksums
from ncp_broker.worktree.line_checksums import LineRangeChecksum

LINE_LISTS = st.lists(st.sampled_from([b"a", b"b", b"c", b""]), max_size=8)


def compute_line_checksums(directory, lines):
    (directory / "file").write_bytes(b"\n".join(lines) + b"\n")
    return line_checksums.read_line_checksums(directory, "file")


@given(LINE_LISTS, LINE_LISTS, st.integers(1, 3))
def test_cited_range_is_found_after_moving_and_not_after_changing(
    tmp_path_factory, preceding_lines, following_lines, line_count
):
    directory = tmp_path_factory.mktemp("citation").resolve()
    cited_lines = [b"cited %d" % index for index in range(line_count)]
    original = compute_line_checksums(directory, [b"a", *cited_lines, b"b"])
    range_checksum = LineRangeChecksum.from_line_checksums(original, 2, 1 + line_count)

    moved = compute_line_checksums(directory, [*preceding_lines, *cited_lines, *following_lines])
    changed = compute_line_checksums(directory, [*preceding_lines, *cited_lines[:-1], b"other", *following_lines])

    assert range_checksum.find_current_line(moved) == len(preceding_lines) + 1
    assert range_checksum.find_current_line(changed) is None


@given(st.text("a./:-#L1 [`", max_size=60))
def test_extracted_citation_paths_are_substrings_of_text(text):
    files = [text] if text.strip() else []

    for citation in file_references.extract_citations(text, files):
        assert citation.path in text
