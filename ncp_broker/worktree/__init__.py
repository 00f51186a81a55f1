"""Access to a git worktree: its project, files, line checksums, path patterns and git commands."""
