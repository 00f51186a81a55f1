"""Overlaps between the claims of a project and those of a directory inside it."""

import pytest

from ncp_broker.coordination import claims, cross_project_claims
from ncp_broker.coordination.claim_targets import ClaimTarget

OUTER = "file:///work"
INNER = "file:///work/my%20api"


@pytest.mark.parametrize(
    ("outer_pattern", "inner_pattern", "is_overlap"),
    [
        ("my api/a.py", "a.py", True),
        ("my api/", "src/a.py", True),
        ("my api", "src/a.py", True),
        ("**", "src/", True),
        ("**/*.py", "src/", True),
        ("*/src/a.py", "**/*.py", True),
        ("my api/src/", "**", True),
        ("a.py", "a.py", False),
        ("*.py", "a.py", False),
        ("**/*.md", "src/a.py", False),
        ("my api2/a.py", "**", False),
        ("my api/b.py", "a.py", False),
    ],
)
def test_overlap_is_found_from_either_side(db, create_chat, outer_pattern, inner_pattern, is_overlap):
    chat = create_chat("holder")
    outer_target = ClaimTarget(OUTER, outer_pattern)
    inner_target = ClaimTarget(INNER, inner_pattern)

    for held_target, requested_target in ((outer_target, inner_target), (inner_target, outer_target)):
        claim_id = claims.save_claim(db, chat, held_target, "reason")
        conflicts = cross_project_claims.find_conflicts(db, [requested_target], [])

        assert [conflict.claim.id for conflict in conflicts] == ([claim_id] if is_overlap else [])
        assert not any(conflict.is_in_other_worktree for conflict in conflicts)
        assert cross_project_claims.find_conflicts(db, [requested_target], [chat.project]) == []
        claims.delete_claims(db, claims.list_chat_claims(db, chat.id))


def test_directory_whose_name_extends_another_is_not_inside_it(db, create_chat):
    claims.save_claim(db, create_chat("holder"), ClaimTarget(OUTER, "**"), "")

    assert cross_project_claims.find_conflicts(db, [ClaimTarget(f"{OUTER}2", "a.py")], []) == []
