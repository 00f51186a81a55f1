"""The entry point of `ncp`."""

from ncp_sidecar.import_path import remove_pythonpath_entries


def main() -> None:
    """Run the command line, ignoring `PYTHONPATH`."""
    remove_pythonpath_entries()
    from ncp_broker.cli.main import main as run_command_line

    run_command_line()


if __name__ == "__main__":
    main()
