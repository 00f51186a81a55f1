"""Loading the fixtures of release 0.1.0 into an isolated environment. See the README in their directory."""

import contextlib
import gzip
import json
import sys
import tarfile
from pathlib import Path

import apsw

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/release_0_1_0"
ORIGINAL_HOME = "/tmp/ncp-fixture/laptop"
ORIGINAL_BIN_DIRECTORY = "/tmp/ncp-fixture/bin"


def read_fixture_text(name):
    return (FIXTURE_DIRECTORY / name).read_text("utf-8")


def load_fixture_json(name):
    return json.loads(read_fixture_text(name))


def get_creation_time():
    """Return the Unix time just after the last write to the store."""
    return load_fixture_json("answers.json")["created_at"]


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def relocate_paths(text, environment):
    """Replace the home directory that the fixtures were made in with that of `environment`."""
    return text.replace(ORIGINAL_HOME, str(environment.root_directory))


def write_home_files(environment, contents_by_path):
    """Write files with relocated content, by their paths relative to the home directory of `environment`."""
    environment.home.create_directory()
    for relative_path, content in contents_by_path.items():
        path = environment.root_directory / relative_path
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        path.write_text(relocate_paths(content, environment), "utf-8")


def list_tables(connection):
    """Return the names of the ordinary tables, without SQLite's own and those of the full-text index."""
    sql = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' AND name NOT LIKE 'sqlite_%'"
    return sorted(name for (name,) in connection.execute(sql))


def list_columns(connection, table):
    return [name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", (table,))]


def extract_store(path, environment=None):
    """Write the format-1 store to `path`. With `environment`, relocate the paths in its rows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.decompress((FIXTURE_DIRECTORY / "store.db.gz").read_bytes()))
    if environment is None:
        return path
    with contextlib.closing(apsw.Connection(str(path))) as connection, connection:
        for table in list_tables(connection):
            for column in list_columns(connection, table):
                connection.execute(
                    f'UPDATE {table} SET "{column}" = replace("{column}", ?1, ?2) '
                    f"""WHERE typeof("{column}") = 'text' AND instr("{column}", ?1)""",
                    (ORIGINAL_HOME, str(environment.root_directory)),
                )
    return path


def install_home_files(environment):
    """Install the config, keys, projects and transcripts, and make the project `payments` the working directory.

    The sync and dashboard files are omitted, because they name ports that the test does not own.
    """
    contents_by_path = load_fixture_json("home_files.json")
    del contents_by_path[".ncp/sync.json"], contents_by_path[".ncp/dashboard.json"]
    write_home_files(environment, contents_by_path)
    (environment.root_directory / "website").mkdir()
    environment.project = environment.root_directory / "payments"


def install_store(environment):
    """Install the format-1 store and its home files. No broker is started."""
    install_home_files(environment)
    extract_store(environment.home.store_file, environment)


def start_broker_at_fixture_time(environment):
    """Start a broker whose clock starts 5 seconds after the store's last write, so that no record has expired."""
    clock = environment.create_clock()
    clock.advance_time(seconds=get_creation_time() + 5 - clock())
    environment.start_broker(clock=clock)


def load_expected_export(environment):
    """Return the records of the release's `ncp export --all`, with relocated paths."""
    return parse_json_lines(relocate_paths(read_fixture_text("export.jsonl"), environment))


def assert_export_matches_release(environment):
    """Assert that `ncp export --all` has exactly the release's records, in the same order.

    The store has open chats whose processes no longer exist. A broker closes them and notifies their peers, so their
    `closed_at` and notices that are newer than the store are not compared.
    """
    created_at = get_creation_time()
    expected_records = load_expected_export(environment)
    open_chat_keys = {
        record["key"]
        for record in expected_records
        if record["kind"] == "chat" and (record["closed_at"] is None or record["closed_at"] > created_at)
    }
    actual_records = environment.export_records("--all")
    new_notice_ids = {
        record["id"]
        for record in actual_records
        if record["kind"] == "message" and record["from"] is None and record["created_at"] > created_at
    }

    def normalize_records(records):
        return [
            record | {"closed_at": None} if record["kind"] == "chat" and record["key"] in open_chat_keys else record
            for record in records
            if record.get("id") not in new_notice_ids and record.get("message") not in new_notice_ids
        ]

    actual_records, expected_records = normalize_records(actual_records), normalize_records(expected_records)
    missing_records = [record for record in expected_records if record not in actual_records]
    unexpected_records = [record for record in actual_records if record not in expected_records]
    assert not missing_records and not unexpected_records, f"{missing_records=}\n{unexpected_records=}"
    assert actual_records == expected_records, "The exported records differ from the release's in order or count."


def build_release_command(environment, script):
    """Return a command that runs the Python source `script` with the release's `ncp_sidecar` package."""
    directory = environment.root_directory / "release"
    if not directory.exists():
        with tarfile.open(FIXTURE_DIRECTORY / "ncp_sidecar.tar.gz") as archive:
            archive.extractall(directory, filter="data")
    # PYTHONPATH is not used, so that a broker which the script starts imports the current package.
    preamble = (
        f"import sys; sys.path.insert(0, {str(directory)!r})\n"
        f"import ncp_sidecar; assert ncp_sidecar.__file__.startswith({str(directory)!r})\n"
    )
    return [sys.executable, "-c", preamble + script]
