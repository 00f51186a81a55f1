"""The decision of which known project, if any, a repository or directory is. It runs git, so keep it off the loop."""

from collections.abc import Iterator
from typing import NamedTuple

from ncp_broker.identity import project_records
from ncp_broker.identity.project_records import ProjectRecord
from ncp_broker.store import project_contents, projects
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.store.project_contents import RepositoryEvidence
from ncp_broker.worktree import fingerprints
from ncp_broker.worktree.fingerprint_comparison import FingerprintComparison
from ncp_broker.worktree.fingerprints import Fingerprint
from ncp_broker.worktree.project_discovery import format_root


class KnownProject(NamedTuple):
    """A project's record and, if that has no fingerprint, the evidence in its other records."""

    record: ProjectRecord
    evidence: RepositoryEvidence | None
    is_shared: bool


class ProjectMatch(NamedTuple):
    """The project that was recognized, or else the uids of those that cannot be ruled out."""

    record: ProjectRecord | None
    related_uids: list[str]


def load_known_projects(db: DatabaseConnection) -> list[KnownProject]:
    """Return the input of `match_project`, newest first."""
    return [
        KnownProject(
            record,
            None if record.fingerprint else project_contents.collect_repository_evidence(db, record.id),
            projects.is_project_shared(db, record.id),
        )
        for record in project_records.list_project_records(db)
    ]


def match_project(known_projects: list[KnownProject], fingerprint: Fingerprint) -> ProjectMatch:
    """Return the project that matches `fingerprint`. One that still exists at another root is never chosen."""
    root = format_root(fingerprint.root_path)
    candidates = [known for known in known_projects if known.record.root == root]
    candidates += [known for known in known_projects if known.record.root != root and not known.record.exists_at_root]
    matcher = _ProjectMatcher(candidates, fingerprint)
    record = next(matcher.generate_matches(), None)
    return ProjectMatch(record, [] if record else matcher.list_related_uids())


class _ProjectMatcher:
    """Compares one fingerprint with `candidates`, of which an earlier one wins a tie."""

    def __init__(self, candidates: list[KnownProject], fingerprint: Fingerprint) -> None:
        self._fingerprint = fingerprint
        self._unbound_projects = [(known, known.evidence) for known in candidates if known.evidence]
        old_fingerprints = [
            (known.record, known.record.fingerprint) for known in candidates if known.record.fingerprint
        ]
        hashes = {commit for _record, old in old_fingerprints for commit in old.commits}
        for _known, evidence in self._unbound_projects:
            hashes.update(evidence.own_commits, evidence.reviewed_commits)
        self._existing_commits = frozenset(fingerprints.filter_existing_commits(fingerprint.root_path, hashes))
        self._comparisons = [
            (record, FingerprintComparison(old, fingerprint, self._existing_commits))
            for record, old in old_fingerprints
        ]

    def generate_matches(self) -> Iterator[ProjectRecord]:
        """Yield the projects that match, by the strongest evidence first."""
        comparisons = self._comparisons
        yield from (record for record, comparison in comparisons if comparison.is_same_git_directory)
        yield from (
            record for record, comparison in comparisons if comparison.is_moved_copy and comparison.is_same_path
        )
        moved_records = [record for record, comparison in comparisons if comparison.is_moved_copy]
        if len(moved_records) == 1:
            yield from moved_records
        yield from (record for record, comparison in comparisons if comparison.is_fresh_clone)
        for record, comparison in comparisons:
            has_new_git_directory = comparison.old.git_directory_id and comparison.new.git_directory_id
            if comparison.is_same_directory and not has_new_git_directory:
                yield record
        for known, evidence in self._unbound_projects:
            if self._is_at_this_path(known.record) and not self._is_contradicted(known, evidence):
                yield known.record
        yield from self._generate_moved_unbound_records()

    def list_related_uids(self) -> list[str]:
        """Return the uids of the projects that the fingerprint may match."""
        uids = [record.uid for record, comparison in self._comparisons if comparison.may_be_related]
        for known, evidence in self._unbound_projects:
            if self._is_at_this_path(known.record) or self._has_known_commit(evidence):
                uids.append(known.record.uid)
        return uids

    def _is_at_this_path(self, record: ProjectRecord) -> bool:
        return format_root(record.last_path) == format_root(self._fingerprint.root_path)

    def _has_known_commit(self, evidence: RepositoryEvidence) -> bool:
        return not self._existing_commits.isdisjoint(evidence.own_commits + evidence.reviewed_commits)

    def _is_contradicted(self, known: KnownProject, evidence: RepositoryEvidence) -> bool:
        """Return whether a project that is known only by its path should not be bound to what is there now."""
        if self._has_known_commit(evidence):
            return False
        if known.record.is_displaced:
            return True
        git_directory_id = self._fingerprint.git_directory_id
        if not git_directory_id:
            return False
        if evidence.own_commits and not self._fingerprint.is_shallow:
            return True
        if git_directory_id.birth_time_ns / 1e9 <= evidence.last_used_at:
            return False
        # The repository was created after the project was last used, so it is a fresh clone or an unrelated one.
        if evidence.cited_paths and not any(
            (self._fingerprint.root_path / path).exists() for path in evidence.cited_paths
        ):
            return True
        return known.is_shared

    def _generate_moved_unbound_records(self) -> Iterator[ProjectRecord]:
        """Yield the projects whose chats made a commit in this repository, not in another clone."""
        for known, evidence in self._unbound_projects:
            if own_commits := tuple(self._existing_commits.intersection(evidence.own_commits)):
                local_commits = fingerprints.list_commits_made_here(self._fingerprint.root_path)
                if any(commit.startswith(own_commits) for commit in local_commits):
                    yield known.record
