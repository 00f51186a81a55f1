"""The base class of export records, each of which represents one row."""

import functools
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict

from ncp_broker.data_transfer.column_mappings import ForeignKeyMapping, ValueMapping
from ncp_broker.data_transfer.export_filters import PIPELINE_FILTER_SQL

_DEFAULT_COLUMN_BY_FIELD = {"pipeline_id": "pipeline"}


class ExportRecord(BaseModel):
    """One line of an export. The names and the order of a subclass's fields are a stored format.

    A field that is annotated with a `ForeignKeyMapping` or a `ValueMapping` is converted by it.
    """

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    kind: ClassVar[str]  # the `kind` field of the JSON record
    table_name: ClassVar[str]
    export_filter_sql: ClassVar[str] = PIPELINE_FILTER_SQL
    column_by_field: ClassVar[Mapping[str, str]] = {}  # for each JSON field whose column has another name


class ColumnMapping(NamedTuple):
    """The names of one value in the table, the model and the JSON record."""

    column_name: str
    attribute_name: str
    json_field: str
    conversion: ForeignKeyMapping | ValueMapping | None


@functools.cache
def list_column_mappings(record_type: type[ExportRecord]) -> list[ColumnMapping]:
    """Return the mapping of each field of `record_type`, in the order of declaration."""
    column_by_field = {**_DEFAULT_COLUMN_BY_FIELD, **record_type.column_by_field}
    mappings = []
    for attribute_name, field_info in record_type.model_fields.items():
        json_field = str(field_info.validation_alias or attribute_name)
        conversions = (item for item in field_info.metadata if isinstance(item, ForeignKeyMapping | ValueMapping))
        column_name = column_by_field.get(json_field, json_field)
        mappings.append(ColumnMapping(column_name, attribute_name, json_field, next(conversions, None)))
    return mappings
