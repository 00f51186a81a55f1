"""Calibration, which applies evidence and reads to the trust of notes and the reputation of authors.

A note's trust is the base trust of its source, plus the credit from evidence, plus a small prior for reads while it
has no negative evidence. It never exceeds the trust of a note from which it was derived.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from ncp_broker.identity import reputation
from ncp_broker.identity.reputation import AuthorReputation
from ncp_broker.notes import note_writer
from ncp_broker.notes.note_writer import NoteTrustUpdate
from ncp_broker.settings import Settings
from ncp_broker.store.connection import DatabaseConnection
from ncp_broker.trust import evidence, note_impressions
from ncp_broker.trust.evidence import Evidence
from ncp_broker.trust_limits import MAX_EARNED_TRUST

_MAX_READ_PRIOR = 0.03
_READ_COUNT_FOR_MAX_PRIOR = 10
_BATCH_SIZE = 200


@dataclass
class NoteTrustState:
    """The columns of a note that calibration reads and updates."""

    id: str
    src: str
    trust: float
    base_trust: float
    credit: float
    read_count: int
    has_negative_evidence: bool  # a dissent or a failure has been applied

    @property
    def is_protected(self) -> bool:
        """Whether the user verified the note, so that calibration never changes its trust."""
        return self.src == "user_verified"

    def add_credit(self, amount: float) -> None:
        """Add `amount` to the credit, clamped so that the trust stays between 0 and `MAX_EARNED_TRUST`."""
        max_credit = max(0, MAX_EARNED_TRUST - self.base_trust)
        self.credit = min(max(self.credit + amount, -self.base_trust), max_credit)
        if amount < 0:
            self.has_negative_evidence = True

    def compute_intrinsic_trust(self, read_weight: float) -> float:
        """Return the trust before it is capped by the notes from which this one was derived."""
        read_prior = 0.0
        if not self.has_negative_evidence:
            read_prior = _MAX_READ_PRIOR * read_weight * min(1, self.read_count / _READ_COUNT_FOR_MAX_PRIOR)
        return round(min(self.base_trust + self.credit + read_prior, max(self.base_trust, MAX_EARNED_TRUST)), 6)


class TrustChange(NamedTuple):
    """The net effect of a calibration run on one note."""

    note_id: str
    old_trust: float
    new_trust: float


@dataclass
class CalibrationRun:
    """One calibration of a project, processed in batches. A dry run keeps in memory what a real run saves."""

    settings: Settings
    project_id: int
    pipeline: str = ""
    include_evidence: bool = True
    dry_run: bool = False

    applied_count: int = field(default=0, init=False)
    protected_note_seqs: set[int] = field(default_factory=set, init=False)
    _changes_by_seq: dict[int, TrustChange] = field(default_factory=dict, init=False)
    _states_by_seq: dict[int, NoteTrustState] = field(default_factory=dict, init=False)
    _reputations_by_author: dict[str, AuthorReputation] = field(default_factory=dict, init=False)
    _last_evidence_seq: int = field(default=0, init=False)
    _last_read_note_seq: int = field(default=0, init=False)

    def process_next_batch(self, db: DatabaseConnection) -> bool:
        """Apply one batch of evidence, or of reads once no evidence is left. Return False if nothing was pending."""
        evidence_batch: list[Evidence] = []
        if self.include_evidence:
            evidence_batch = evidence.list_pending_evidence(
                db, self.project_id, self.pipeline, after_seq=self._last_evidence_seq, limit=_BATCH_SIZE
            )
        if evidence_batch:
            self._process_evidence(db, evidence_batch)
            return True
        read_counts = note_impressions.count_pending_reads(
            db, self.project_id, self.pipeline, after_note_seq=self._last_read_note_seq, limit=_BATCH_SIZE
        )
        if read_counts:
            self._process_reads(db, read_counts)
        return bool(read_counts)

    def list_trust_changes(self) -> list[TrustChange]:
        """Return the notes whose trust has changed so far, the largest change first."""
        changes = [change for change in self._changes_by_seq.values() if change.old_trust != change.new_trust]
        return sorted(changes, key=lambda change: -abs(change.new_trust - change.old_trust))

    def _process_evidence(self, db: DatabaseConnection, batch: list[Evidence]) -> None:
        affected_seqs = {seq for item in batch for seq in self._apply_evidence(db, item)}
        self._recompute_trust(db, affected_seqs)
        self.applied_count += len(batch)
        self._last_evidence_seq = batch[-1].seq
        if not self.dry_run:
            self._flush_updates(db)
            evidence.mark_evidence_applied(db, [item.seq for item in batch])

    def _process_reads(self, db: DatabaseConnection, read_counts: dict[int, int]) -> None:
        for seq, read_count in read_counts.items():
            self._load_state(db, seq).read_count += read_count
        self._recompute_trust(db, set(read_counts))
        self._last_read_note_seq = max(read_counts)
        if not self.dry_run:
            self._flush_updates(db)
            note_impressions.clear_pending_reads(db, list(read_counts))

    def _load_state(self, db: DatabaseConnection, seq: int) -> NoteTrustState:
        if seq not in self._states_by_seq:
            sql = (
                "SELECT id, src, trust, base_trust, credit, read_count, has_negative_evidence FROM notes WHERE seq = ?"
            )
            self._states_by_seq[seq] = NoteTrustState(*db.execute(sql, (seq,)).get)
        return self._states_by_seq[seq]

    def _apply_evidence(self, db: DatabaseConnection, item: Evidence) -> list[int]:
        """Apply `item` to its author and its note, and return the seqs of the notes whose credit it reached."""
        if item.note_seq and self._load_state(db, item.note_seq).is_protected:
            self.protected_note_seqs.add(item.note_seq)
            return []
        if item.kind == "dissent":
            amount = item.amount * self.settings.retrieval.dissent_weight
        else:
            amount = item.amount * self.settings.trust.feedback_weight
        if item.author and amount:
            self._update_reputation(db, item.author.lower(), amount)
        return self._propagate_credit(db, item.note_seq, amount) if item.note_seq else []

    def _update_reputation(self, db: DatabaseConnection, author: str, amount: float) -> None:
        current = self._reputations_by_author.get(author) or reputation.get_reputation(db, self.project_id, author)
        self._reputations_by_author[author] = current.apply_evidence(amount, self.settings.reputation)

    def _propagate_credit(self, db: DatabaseConnection, note_seq: int, amount: float) -> list[int]:
        """Credit a note with `amount`, and its causes with a smaller share at each hop. Return the credited seqs."""
        trust_settings = self.settings.trust
        credited_seqs: list[int] = []
        frontier = [note_seq]
        for hop in range(trust_settings.propagation_max_hops + 1):
            for seq in frontier:
                self._load_state(db, seq).add_credit(amount * trust_settings.propagation_factor**hop)
            credited_seqs += frontier
            cause_seqs = {cause for seq in frontier for cause in _list_edge_targets(db, seq, "caused_by")}
            frontier = [
                seq for seq in cause_seqs.difference(credited_seqs) if not self._load_state(db, seq).is_protected
            ]
        return credited_seqs

    def _recompute_trust(self, db: DatabaseConnection, pending_seqs: set[int]) -> None:
        """Recompute the trust of `pending_seqs`, and transitively of the notes derived from any that changes."""
        read_weight = self.settings.retrieval.usage_prior_weight
        while pending_seqs:
            derived_seqs: set[int] = set()
            for seq in sorted(pending_seqs):
                state = self._load_state(db, seq)
                sources = [self._load_state(db, source) for source in _list_edge_targets(db, seq, "derived_from")]
                trust = min([state.compute_intrinsic_trust(read_weight), *(source.trust for source in sources)])
                if not state.is_protected and trust != state.trust:
                    self._set_trust(seq, state, trust)
                    derived_seqs.update(_list_derived_notes(db, seq))
            pending_seqs = derived_seqs

    def _set_trust(self, seq: int, state: NoteTrustState, trust: float) -> None:
        earlier_change = self._changes_by_seq.get(seq)
        old_trust = earlier_change.old_trust if earlier_change else state.trust
        self._changes_by_seq[seq] = TrustChange(state.id, old_trust, trust)
        state.trust = trust

    def _flush_updates(self, db: DatabaseConnection) -> None:
        """Save and discard the cached rows, which other transactions may change before the next batch."""
        updates = [
            NoteTrustUpdate(seq, state.trust, state.credit, state.read_count, state.has_negative_evidence)
            for seq, state in self._states_by_seq.items()
        ]
        note_writer.update_note_trust(db, updates)
        for author, author_reputation in self._reputations_by_author.items():
            reputation.save_reputation(db, self.project_id, author, author_reputation)
        self._states_by_seq.clear()
        self._reputations_by_author.clear()


def list_projects_to_calibrate(db: DatabaseConnection) -> list[int]:
    """Return the ids of the projects that have pending evidence or reads."""
    sql = """
        SELECT project FROM evidence WHERE NOT is_applied UNION
        SELECT n.project FROM note_impressions i INDEXED BY pending_impressions
        CROSS JOIN notes n ON n.seq = i.note WHERE i.pending_read_count
    """
    return [project_id for (project_id,) in db.execute(sql)]


def is_calibration_pending(db: DatabaseConnection) -> bool:
    """Return whether any project has pending evidence or reads."""
    sql = """
        SELECT 1 FROM evidence WHERE NOT is_applied
        UNION ALL SELECT 1 FROM note_impressions WHERE pending_read_count LIMIT 1
    """
    return bool(db.execute(sql).get)


def _list_edge_targets(db: DatabaseConnection, note_seq: int, edge_type: str) -> list[int]:
    return [seq for (seq,) in db.execute("SELECT dst FROM edges WHERE src = ? AND type = ?", (note_seq, edge_type))]


def _list_derived_notes(db: DatabaseConnection, note_seq: int) -> list[int]:
    return [seq for (seq,) in db.execute("SELECT src FROM edges WHERE dst = ? AND type = 'derived_from'", (note_seq,))]
