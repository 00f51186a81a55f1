"""Coordination of chats that share a worktree: claims, edits, watches, handoffs and reviews."""
