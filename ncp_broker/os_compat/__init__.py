"""Operating-system differences that affect the broker and the CLI. Clients use `ncp_sidecar.os_compat`."""
