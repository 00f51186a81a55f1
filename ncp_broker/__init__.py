"""NCP's broker and its command-line interface."""
