"""Size, encoding and secret checks for all incoming text."""
