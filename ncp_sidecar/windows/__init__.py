"""The implementation of `os_compat` for Windows."""
