"""Export records of spending totals and counters."""

from typing import Annotated

from pydantic import Field

from ncp_broker.costs.spending import UsageSource
from ncp_broker.data_transfer.column_mappings import CURRENT_PROJECT_PLACEHOLDER
from ncp_broker.data_transfer.export_record import ExportRecord
from ncp_broker.data_transfer.field_types import NonNegativeCount, PipelineId, ProjectReference, RecordName
from ncp_broker.store.counters import CounterName


class SpendingRecord(ExportRecord):
    """The token and cost totals of one agent and model."""

    kind = "spending"
    table_name = "spending"

    project: ProjectReference = CURRENT_PROJECT_PLACEHOLDER
    pipeline: PipelineId = None
    agent: RecordName
    model: str
    source: UsageSource
    turns: NonNegativeCount
    input_tokens: NonNegativeCount
    output_tokens: NonNegativeCount
    cache_read_tokens: NonNegativeCount = 0
    cache_write_tokens: NonNegativeCount = 0
    usd: Annotated[float, Field(ge=0)]


class CounterRecord(ExportRecord):
    """One of NCP's own running totals for an agent."""

    kind = "counter"
    table_name = "counters"

    project: ProjectReference = CURRENT_PROJECT_PLACEHOLDER
    pipeline: PipelineId = None
    agent: RecordName
    name: CounterName
    value: NonNegativeCount
