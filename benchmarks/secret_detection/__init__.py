"""Accuracy and speed of the secret detector."""
