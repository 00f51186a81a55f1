"""The rules that decide whether two observations are of one repository."""

from dataclasses import dataclass

from ncp_broker.worktree.fingerprints import Fingerprint


@dataclass(frozen=True)
class FingerprintComparison:
    """An earlier observation `old` and the current one, `new`, whose repository has `existing_commits`."""

    old: Fingerprint
    new: Fingerprint
    existing_commits: frozenset[str]

    @property
    def is_same_path(self) -> bool:
        """Whether both were observed at one path."""
        return self.old.root_uri == self.new.root_uri

    @property
    def has_old_head(self) -> bool:
        """Whether the commit that was checked out at the earlier observation exists."""
        return bool(self.old.commits) and self.old.commits[0] in self.existing_commits

    @property
    def has_common_history(self) -> bool:
        """Whether any sampled commit of the earlier observation exists."""
        return not self.existing_commits.isdisjoint(self.old.commits)

    @property
    def has_disjoint_history(self) -> bool:
        """Whether the histories are known to have nothing in common. An empty or shallow one proves nothing."""
        return bool(self.old.commits and self.new.commits) and not (self.new.is_shallow or self.has_common_history)

    @property
    def has_same_origin(self) -> bool:
        """Whether both have a remote, and it is the same."""
        return bool(self.new.origin) and self.old.origin == self.new.origin

    @property
    def has_same_creation_token(self) -> bool:
        """Whether both descend from one `git init`. A time in whole seconds is too common to prove that."""
        return self.old.creation_token == self.new.creation_token and self.new.creation_token % 10**9 != 0

    @property
    def is_same_directory(self) -> bool:
        """Whether both roots are one directory on disk. Without birth times, an inode counts only at the same path."""
        directory_id = self.new.directory_id
        if not directory_id or directory_id != self.old.directory_id:
            return False
        return bool(directory_id.birth_time_ns) or self.is_same_path

    @property
    def is_same_git_directory(self) -> bool:
        """Whether both are one git directory on disk, whatever has happened to its history and remotes."""
        git_directory_id = self.new.git_directory_id
        if not git_directory_id or git_directory_id != self.old.git_directory_id:
            return False
        if self.old.creation_token == self.new.creation_token:
            return bool(git_directory_id.birth_time_ns) or self.has_same_creation_token or self.has_old_head
        # Either its description was edited, or its files were overwritten with those of another repository.
        return bool(git_directory_id.birth_time_ns) and (self.has_common_history or not self.old.commits)

    @property
    def is_moved_copy(self) -> bool:
        """Whether `new` is a copy that replaces `old`, as after a move to another file system.

        A copy at another path that is older than the last observation existed beside the original, so it is not.
        """
        git_directory_id = self.new.git_directory_id
        if not (git_directory_id and self.has_same_creation_token) or (self.old.commits and not self.has_old_head):
            return False
        if self.old.origin and not self.has_same_origin:
            return False
        return self.is_same_path or not 0 < git_directory_id.birth_time_ns < self.old.observed_ns

    @property
    def is_fresh_clone(self) -> bool:
        """Whether `new` is a clone of `old`, or of its remote, at the same path.

        Common history is not enough, because the repositories that are made from one template have it too.
        """
        if not (self.is_same_path and self.new.origin and self.old.git_directory_id):
            return False
        if not self.old.origin:
            return self.has_old_head and not self.old.is_head_from_clone
        has_diverged = self.old.has_unpushed_commits and self.new.has_unpushed_commits and not self.has_old_head
        return self.has_same_origin and not (self.has_disjoint_history or has_diverged)

    @property
    def may_be_related(self) -> bool:
        """Whether to suggest to the user that `new` may be `old`, given that `old` no longer exists at its root."""
        if self.has_same_origin or self.has_common_history or self.has_same_creation_token or self.is_same_directory:
            return True
        return self.is_same_path and not self.has_disjoint_history
