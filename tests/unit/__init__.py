"""Tests that run in process, without a broker, a sidecar or the embedding model."""
