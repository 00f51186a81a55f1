"""Restoration of the store, or of one project, from a backup. It runs in `ncp restore`, and needs no broker."""
