"""Export and import of the store as JSON Lines."""
