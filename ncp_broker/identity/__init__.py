"""Proof of authorship by keys and signatures, and the reputation of each author."""
