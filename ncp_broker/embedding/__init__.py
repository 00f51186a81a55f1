"""The embedding model, and the vectors of passages and tasks."""
