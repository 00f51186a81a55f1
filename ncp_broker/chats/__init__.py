"""Chats, their links, their reported state and their processes."""
