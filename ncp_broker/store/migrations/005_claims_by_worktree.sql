CREATE INDEX claims_by_worktree ON claims (worktree, literal_prefix);
