"""The entry point of `ncp-sidecar`."""

from ncp_sidecar.import_path import remove_pythonpath_entries


def main() -> None:
    """Run the stdio server, ignoring `PYTHONPATH`."""
    remove_pythonpath_entries()
    from ncp_sidecar import stdio_server

    stdio_server.main()


if __name__ == "__main__":
    main()
