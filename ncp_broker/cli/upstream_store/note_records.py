"""Conversion of upstream chunks, and of the edges, evidence and memos that reference them."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from ncp_broker.cli.upstream_store.database import UpstreamDatabase, UpstreamRow, sanitize_id, sanitize_name
from ncp_broker.trust_limits import MAX_EARNED_TRUST, USER_VERIFIED_TRUST
from ncp_sidecar.jsonrpc import JsonObject

_RAW_CHUNK_PREFIX = "raw_"  # such a chunk holds the original text of another chunk
_CURRENT_PROJECT = "."


class _ConvertedNote(NamedTuple):
    """What other records need in order to reference a note."""

    reference: list[str]  # its project, pipeline and id in the export
    author: str


class NoteConverter:
    """The converter of chunks and their dependent rows. `convert_chunk` must see every chunk first."""

    def __init__(self, database: UpstreamDatabase) -> None:
        self._database = database
        self._notes: dict[str, _ConvertedNote] = {}  # by chunk id
        self._edge_keys: set[tuple[str | None, ...]] = set()  # upstream stores some edges in two tables
        self._deleted_chunk_ids = {row["chunk_id"] for row in database.select_rows("tombstones")}

    def convert_chunk(self, row: UpstreamRow) -> Iterator[JsonObject]:
        """Yield the note for a row of `chunks`, and its decision record if it is a decision."""
        chunk_id = row["chunk_id"]
        if chunk_id in self._deleted_chunk_ids or chunk_id.startswith(_RAW_CHUNK_PREFIX):
            return
        # Upstream's scope `global` covers one project's store, so it corresponds to having no pipeline.
        pipeline = "" if row.get("scope") == "global" else row["pipeline_id"] or ""
        note_id = sanitize_id(chunk_id)
        note = _ConvertedNote([_CURRENT_PROJECT, pipeline, note_id], sanitize_name(row["written_by"]))
        self._notes[chunk_id] = note
        raw_chunk_id = json.loads(row.get("meta") or "{}").get("raw_ref") or ""
        raw_chunk = self._database.find_row("chunks", "chunk_id", raw_chunk_id)
        max_trust = USER_VERIFIED_TRUST if row["src"] == "user_verified" else MAX_EARNED_TRUST
        trust = min(row["base_trust"], max_trust)  # upstream's calibration raises trust up to 1
        has_dissent = row.get("dissent_count") or self._database.find_row("dissent_log", "chunk_id", chunk_id)
        yield {
            "kind": "note",
            "id": note_id,
            "pipeline_id": pipeline,
            "written_by": note.author,
            "content": row["content"],
            "original": raw_chunk["content"] if raw_chunk else None,
            "layer": row["layer"],
            "src": row["src"],
            "generation": row["generation"],
            "trust": trust,
            "base_trust": trust,
            "created_at": row["created_at"],
            "refreshed_at": row["created_at"],
            "drift": row.get("written_at_drift") or 0,
            "valid_from": row.get("valid_from"),
            "valid_to": row.get("valid_to") or row.get("expiry"),
            "is_disputed": bool(has_dissent),
        }
        if row["layer"] == "reasoning_trace" and row["content"].startswith("decision: "):
            yield _build_decision(note, row["content"])

    def convert_chunk_references(self, row: UpstreamRow) -> Iterator[JsonObject]:
        """Yield the edges that the columns of a row of `chunks` hold."""
        supersedes = row.get("supersedes") or ""  # one id, or a JSON array of ids
        superseded_ids = json.loads(supersedes) if supersedes.startswith("[") else [supersedes]
        for superseded_id in superseded_ids:
            yield from self._generate_edge(row["chunk_id"], "supersedes", superseded_id)
        yield from self._generate_edge(row.get("superseded_by"), "supersedes", row["chunk_id"])
        yield from self._generate_edge(row["chunk_id"], "caused_by", row.get("caused_by"))

    def convert_edge(self, row: UpstreamRow) -> Iterator[JsonObject]:
        """Yield the edge for a row of `chunk_edges`."""
        yield from self._generate_edge(row["src_chunk_id"], row["edge_type"], row["dst_chunk_id"], row["weight"])

    def _generate_edge(
        self, source_id: str | None, edge_type: str, target_id: str | None, weight: float = 1
    ) -> Iterator[JsonObject]:
        """Yield the edge unless it is a duplicate, a loop, or dangling. Upstream keeps edges to evicted chunks."""
        if source_id not in self._notes or target_id not in self._notes or source_id == target_id:
            return
        edge_key = (source_id, edge_type, target_id)
        if edge_key in self._edge_keys:
            return
        self._edge_keys.add(edge_key)
        yield {
            "kind": "edge",
            "src": self._notes[source_id].reference,
            "type": edge_type,
            "dst": self._notes[target_id].reference,
            "weight": weight,
        }

    def convert_outcome(self, row: UpstreamRow) -> Iterator[JsonObject]:
        """Yield the outcome for a row of `outcomes`, and its evidence on each note."""
        outcome_id = sanitize_id(row["outcome_id"])
        yield {
            "kind": "outcome",
            "id": outcome_id,
            "success": row["success"],
            "weight": row["weight"],
            "remark": row["note"] or "",
            "at": row["created_at"],
        }
        sign = 1 if row["success"] else -1
        for chunk_id in json.loads(row["chunk_ids"]):
            amount = row["weight"] * sign
            yield from self._generate_evidence("outcome", outcome_id, chunk_id, amount, is_applied=row["consumed"])

    def convert_dissent(self, row: UpstreamRow) -> Iterator[JsonObject]:
        """Yield the evidence for a row of `dissent_log`."""
        chunk = self._database.find_row("chunks", "chunk_id", row["chunk_id"]) or {}
        is_applied = not chunk.get("dissent_count")  # upstream's calibration resets the count to 0
        dissenter = sanitize_name(row["identity_id"]).lower()
        yield from self._generate_evidence("dissent", dissenter, row["chunk_id"], amount=-1, is_applied=is_applied)

    def _generate_evidence(
        self, evidence_type: str, source: str, chunk_id: str, amount: float, *, is_applied: bool
    ) -> Iterator[JsonObject]:
        if note := self._notes.get(chunk_id):
            yield {
                "kind": "evidence",
                "type": evidence_type,
                "source": source,
                "note": note.reference,
                "author": note.author,
                "amount": amount,
                "is_applied": is_applied,
            }

    def convert_memo(self, row: UpstreamRow) -> Iterator[JsonObject]:
        """Yield the memo for a row of `memo_entries`, and its references to notes."""
        signature = sanitize_id(row["signature"])
        yield {
            "kind": "memo",
            "signature": signature,
            "task": row["task"],
            "result_summary": row["result_summary"] or "",
            "written_by": "agent",
            "created_at": row.get("created_at") or 0,
            "hit_count": row.get("hit_count") or 0,
            "output_tokens_est": row.get("output_tokens_est") or 0,
        }
        for chunk_id in json.loads(row["chunk_ids"]):
            if note := self._notes.get(chunk_id):
                yield {"kind": "memo_note", "memo": [_CURRENT_PROJECT, "", signature], "note": note.reference}


def _build_decision(note: _ConvertedNote, content: str) -> JsonObject:
    """Return the decision record. Upstream stores a decision's outcome and tags as lines of `content`."""
    fields = dict(re.findall(r"^(outcome|tags): (.*)", content, re.MULTILINE))
    outcome = fields.get("outcome")
    if outcome not in ("succeeded", "failed", "superseded"):
        outcome = "pending"
    return {"kind": "decision", "note": note.reference, "tags": fields.get("tags", "").split(), "stated": outcome}
