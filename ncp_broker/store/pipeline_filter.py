"""The SQL predicates that select rows by pipeline.

A row whose pipeline is '' belongs to the whole project. Each function takes the SQL expression for the row's pipeline
as `column`, and the one for the requested pipeline as `parameter`.
"""


def build_visibility_predicate(column: str, parameter: str = ":pipeline") -> str:
    """Match project-wide rows and those of the requested pipeline. A request for '' matches only project-wide rows."""
    return f"{column} IN ('', {parameter})"


def build_inclusive_predicate(column: str, parameter: str = ":pipeline") -> str:
    """Match project-wide rows and those of the requested pipeline. A request for '' matches every row."""
    return f"({parameter} = '' OR {build_visibility_predicate(column, parameter)})"


def build_exact_predicate(column: str, parameter: str = ":pipeline") -> str:
    """Match only the rows of the requested pipeline. A request for '' matches every row."""
    return f"{parameter} IN ('', {column})"
