"""Detection and masking of secrets in text.

Each scanner starts at a literal and reads a bounded distance from it, or consumes what it reads, so the time is linear
in the length of any input.
"""
