"""Token usage, model prices and spending limits."""
