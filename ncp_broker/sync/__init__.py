"""Replication of a project between machines, through a log in PostgreSQL. Every read stays local."""
