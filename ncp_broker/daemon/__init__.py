"""The broker process: its lifecycle, its listener and its background jobs."""
