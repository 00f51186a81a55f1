"""The dashboard: static files, and authenticated HTTP routes to a subset of the user's operations."""
