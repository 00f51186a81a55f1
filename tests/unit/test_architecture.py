"""Conventions of the source that neither ruff nor import-linter can check."""

import ast
import collections
import re

from ncp_sidecar.errors import ErrorCode
from tests.support.paths import REPOSITORY_ROOT

SOURCE_FILES = sorted([*REPOSITORY_ROOT.glob("ncp_broker/**/*.py"), *REPOSITORY_ROOT.glob("ncp_sidecar/**/*.py")])

# Names that Python, a library or the documented client API imposes.
CONVENTIONAL_NAMES = {"main", "run", "close", "sendall", "recv", "call", "fetch", "inbox", "peers", "ask", "reply"}
EXEMPT_DECORATORS = re.compile(r"property|override|setter")

# Erasure, import and the merging of projects write to every table, by following the schema.
GENERIC_WRITERS = {
    "ncp_broker/store/author_erasure.py",
    "ncp_broker/store/cascading_delete.py",
    "ncp_broker/store/project_merge.py",
    "ncp_broker/notes/term_erasure.py",
    "ncp_broker/data_transfer/row_writer.py",
}
WRITE_STATEMENT = re.compile(r"\b(?:INSERT(?: OR \w+)? INTO|(?<!DO )UPDATE(?: OR \w+)?|DELETE FROM) ([a-z_]+)\b")


def read_sources():
    return {path.relative_to(REPOSITORY_ROOT).as_posix(): path.read_text("utf-8") for path in SOURCE_FILES}


def is_one_word_function(node):
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) or node.name.startswith("__"):
        return False
    if any(EXEMPT_DECORATORS.search(ast.unparse(decorator)) for decorator in node.decorator_list):
        return False
    return "_" not in node.name.strip("_") and node.name not in CONVENTIONAL_NAMES


def test_function_names_have_a_verb_and_a_noun():
    one_word_functions = [
        f"{path}: {node.name}"
        for path, source in read_sources().items()
        for node in ast.walk(ast.parse(source))
        if is_one_word_function(node)
    ]
    assert one_word_functions == []


def test_one_module_writes_each_table(db):
    table_names = {name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")}
    writers = collections.defaultdict(set)
    for path, source in read_sources().items():
        if path not in GENERIC_WRITERS and not path.startswith("ncp_broker/sources/"):  # which has its own database
            for table_name in table_names.intersection(WRITE_STATEMENT.findall(source)):
                writers[table_name].add(path)
    assert "deliveries" in writers
    assert {table_name: paths for table_name, paths in writers.items() if len(paths) > 1} == {}


def test_operations_and_services_contain_no_sql():
    paths_with_sql = [
        path
        for path, source in read_sources().items()
        if path.startswith(("ncp_broker/api/", "ncp_broker/services/"))
        and re.search(r"\.(execute|executemany|fetch_all|fetch_one)\(", source)
    ]
    assert paths_with_sql == []


def test_every_error_code_is_used_and_documented():
    all_source = "".join(read_sources().values())
    assert [code for code in ErrorCode if f"ErrorCode.{code.name}" not in all_source] == []
    page = (REPOSITORY_ROOT / "docs/errors.md").read_text("utf-8")
    assert re.findall(r"^\| `(\w+)` \|", page, re.MULTILINE) == list(ErrorCode)
