"""Run the benchmarks, and print their results as Markdown."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks import (
    browser,
    bulk_import,
    call_latency,
    concurrent_load,
    dashboard_latency,
    host_overhead,
    http_latency,
    operation_latency,
    pipelines,
    postgres,
    recall,
    replication,
    report,
    scalability,
    startup_time,
    transcript_search,
    worktree_latency,
)
from benchmarks.measurement import Stopwatch
from benchmarks.retrieval_data import DataSets, load_data_sets
from benchmarks.run_context import DEFAULT_LARGE_SIZE, RunContext
from benchmarks.secret_detection.accuracy import measure_secret_detection

# To add a part, list it here and add its markers to docs/benchmarks.md.
PARTS: dict[str, Callable[[RunContext], Iterable[report.ReportItem]]] = {
    "recall": recall.measure_recall,
    "pipelines": pipelines.measure_pipelines,
    "speed": call_latency.measure_call_latency,
    "programs": http_latency.measure_http_latency,
    "chats": concurrent_load.measure_concurrent_load,
    "scale": scalability.measure_scalability,
    "wide": operation_latency.measure_operation_latency,
    "bulk": bulk_import.measure_bulk_import,
    "start": startup_time.measure_startup_time,
    "hosts": host_overhead.measure_host_overhead,
    "tree": worktree_latency.measure_worktree_latency,
    "past": transcript_search.measure_transcript_search,
    "dashboard": dashboard_latency.measure_dashboard_latency,
    "machines": replication.measure_replication,
    "secrets": measure_secret_detection,
}

_MIN_LARGE_SIZE = 1000  # `scale` also uses a store of a tenth of this size, and a store needs at least 100 notes.
_INTERRUPTED_EXIT_CODE = 130
_PAGE_NAME = f"docs/{report.PAGE_PATH.name}"


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--data", type=Path, help="the directory of retrieval data; without it, recall is skipped")
    parser.add_argument("--keep", type=Path, help="a directory that caches the large stores and the peers between runs")
    exclusive_options = parser.add_mutually_exclusive_group()
    exclusive_options.add_argument("--write", action="store_true", help=f"write these parts' results to {_PAGE_NAME}")
    exclusive_options.add_argument("--no-peers", action="store_true", help="measure only NCP")
    parser.add_argument("--large", type=int, default=DEFAULT_LARGE_SIZE, help="the note count of the largest store")
    return parser


def _load_data_option(parser: argparse.ArgumentParser, data_directory: Path | None) -> DataSets:
    if data_directory is None:
        return {}
    try:
        return load_data_sets(data_directory)
    except ValueError as error:
        parser.error(f"{error} {_PAGE_NAME} describes the format of --data.")


def _validate_options(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if options.keep and options.keep.is_file():
        parser.error(f"--keep must be a directory, but {options.keep} is a file.")
    if options.write and options.large != DEFAULT_LARGE_SIZE:
        parser.error(f"--write requires the default size of {DEFAULT_LARGE_SIZE} notes. Omit --write or --large.")
    if options.large < _MIN_LARGE_SIZE:
        parser.error(f"--large must be at least {_MIN_LARGE_SIZE}, but is {options.large}.")


def _select_runnable_parts(requested_parts: Iterable[str], data_sets: DataSets) -> list[str]:
    """Return the parts whose dependencies exist. Report the others now, because a full run takes a long time."""
    missing_dependencies = {}
    if not data_sets:
        missing_dependencies["recall"] = "--data"
    if not browser.find_chromium():
        missing_dependencies["dashboard"] = "Chromium"
    if not postgres.find_bin_directory():
        missing_dependencies["machines"] = "PostgreSQL's initdb"

    runnable_parts = []
    for part in requested_parts:
        if part in missing_dependencies:
            print(f"Skipping {part}: it requires {missing_dependencies[part]}.", file=sys.stderr)
        else:
            runnable_parts.append(part)
    return runnable_parts


def _run_part(part: str, run: RunContext, *, should_update_page: bool) -> None:
    stopwatch = Stopwatch()
    items = list(PARTS[part](run))
    print(f"## {part}\n\n{report.render_markdown(items)}\n", flush=True)
    if should_update_page:
        report.update_page(part, items)
    print(f"{part} took {stopwatch.elapsed_seconds:.0f} s", file=sys.stderr)


def main() -> None:
    """Parse the command line, and run the selected parts in order."""
    parser = _build_parser()
    options = parser.parse_args()
    data_sets = _load_data_option(parser, options.data)
    _validate_options(parser, options)
    parts = _select_runnable_parts(options.only, data_sets)
    if not parts:
        sys.exit("None of the selected parts can run.")

    with tempfile.TemporaryDirectory(prefix="ncp-benchmarks-") as temporary_directory:
        cache_directory = Path(options.keep or temporary_directory).resolve()
        cache_directory.mkdir(parents=True, exist_ok=True)
        run = RunContext(
            cache_directory,
            data_sets,
            plot_path=report.PLOT_PATH if options.write else None,
            includes_competitors=not options.no_peers,
            large_size=options.large,
        )
        for part in parts:
            _run_part(part, run, should_update_page=options.write)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_EXIT_CODE)
