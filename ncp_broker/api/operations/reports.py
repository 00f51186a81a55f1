"""The operations behind `ncp cost`, `ncp viz` and `ncp graph`."""

from pydantic import Field

from ncp_broker.api.arguments import OperationArguments, Timestamp
from ncp_broker.api.request_context import OperationResult, RequestContext, define_operation
from ncp_broker.notes import note_graph, note_statistics
from ncp_broker.notes.note_graph import GraphNode, NoteGraph
from ncp_broker.services import cost_report
from ncp_broker.services.cost_report import CostReport, SpendingGroup
from ncp_sidecar.jsonrpc import JsonObject


class GraphArguments(OperationArguments):
    """The arguments of `graph`."""

    limit: int = Field(200, ge=1, le=10_000, description="The maximum number of edges, newest first.")
    as_of: Timestamp | None = None


@define_operation("cost", result_description="total, by_agent[], by_model[], by_pipeline[], ncp", audience="user")
async def get_cost_report(context: RequestContext, arguments: OperationArguments) -> OperationResult:
    """Report token usage and cost, including the tokens that NCP itself has added."""
    context.broker.token_usage_buffer.flush_counts()
    await context.store.flush_writes()
    report = await context.store.run_read_transaction(
        cost_report.build_cost_report, context.project_location.project_id, context.pipeline, context.settings
    )
    return OperationResult("", _serialize_cost_report(report))


@define_operation("viz", result_description="notes, layers{}, ages{}, authors{}, trust{}", audience="user")
async def get_note_histograms(context: RequestContext, arguments: OperationArguments) -> OperationResult:
    """Count the notes by layer, age, author and trust."""
    project_id = context.project_location.project_id
    histograms = await context.store.run_read_transaction(
        note_statistics.compute_note_histograms, project_id, context.pipeline, context.store.clock()
    )
    return OperationResult("", histograms)


@define_operation("graph", result_description="nodes[], edges[{src, dst, type, weight}], is_all", audience="user")
async def get_note_graph(context: RequestContext, arguments: GraphArguments) -> OperationResult:
    """List the edges between notes, and the notes that they connect."""
    scope = context.get_visibility_scope(arguments.as_of)
    data = await context.store.run_read_transaction(
        lambda db: _serialize_graph(note_graph.load_note_graph(db, scope, arguments.limit))
    )
    return OperationResult("", data)


def _serialize_cost_report(report: CostReport) -> JsonObject:
    return {
        "total": report.totals.to_json(),
        "by_agent": [_serialize_group("agent", group) for group in report.by_agent],
        "by_model": [_serialize_group("model", group) for group in report.by_model],
        "by_pipeline": [_serialize_group("pipeline", group) for group in report.by_pipeline],
        "ncp": {
            "result_tokens": report.overhead.result_tokens,
            "hook_tokens": report.overhead.hook_tokens,
            "wakes": report.overhead.wake_count,
            "continued_turns": report.overhead.continued_turn_count,
            "tool_list_tokens": report.overhead.tool_list_tokens,
        },
    }


def _serialize_group(name_field: str, group: SpendingGroup) -> JsonObject:
    data: JsonObject = {name_field: group.name or None, **group.totals.to_json()}
    if group.limit:
        data["budget"] = group.limit.to_json()
    return data


def _serialize_graph(graph: NoteGraph) -> JsonObject:
    nodes = graph.nodes_by_seq
    return {
        "nodes": [_serialize_node(node) for node in nodes.values()],
        "edges": [
            {
                "src": nodes[edge.source_seq].name,
                "dst": nodes[edge.target_seq].name,
                "type": edge.type,
                "weight": edge.weight,
            }
            for edge in graph.edges
        ],
        "is_all": graph.is_complete,
    }


def _serialize_node(node: GraphNode) -> JsonObject:
    return {
        "id": node.name,
        "text": node.label,
        "is_current": node.is_current,
        "chunk_id": node.note.id,
        "pipeline": node.note.pipeline,
        "written_by": node.note.author,
        "layer": node.note.layer,
        "trust": node.note.trust,
        "disputed": bool(node.note.is_disputed),
    }
