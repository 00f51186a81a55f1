-- The current schema, from which a new store is created. An existing store reaches it through `migrations/`.
-- Erasing a row erases every row that references it, unless the reference is ON DELETE SET NULL.
-- Times are seconds since the epoch. A `pipeline` of '' means none.

-- One row for each git repository or directory. The row with id 0 holds the global notes.
CREATE TABLE projects (
    id   INTEGER PRIMARY KEY,
    root TEXT NOT NULL UNIQUE, -- the last known path, with a suffix such as #1 once another project has that path
    uid  TEXT NOT NULL DEFAULT '' -- never changes, and is the same in every backup
) STRICT;
CREATE UNIQUE INDEX projects_by_uid ON projects (uid);
INSERT INTO projects (id, root) VALUES (0, '');

-- The uids of the projects that were merged into another, under which older backups still hold their records.
CREATE TABLE project_aliases (
    uid     TEXT PRIMARY KEY,
    project INTEGER NOT NULL REFERENCES projects
) STRICT, WITHOUT ROWID;

-- What recognizes a project's repository or directory on this machine. It is never exported or synced.
CREATE TABLE project_fingerprints (
    project     INTEGER PRIMARY KEY REFERENCES projects,
    fingerprint TEXT NOT NULL, -- JSON
    history     TEXT NOT NULL -- JSON: the project's former roots and directories
) STRICT;

-- The results of recent requests, so that a resent request takes effect once.
CREATE TABLE idempotency_keys (
    client_id      TEXT NOT NULL,
    request_number INTEGER NOT NULL,
    created_at     REAL NOT NULL,
    result         TEXT NOT NULL,
    PRIMARY KEY (client_id, request_number)
) STRICT, WITHOUT ROWID;

-- Note metadata. The content is in `passages`.
CREATE TABLE notes (
    seq                   INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, because the outbox refers to it
    id                    TEXT NOT NULL, -- programs reuse ids such as "c1" in each pipeline
    project               INTEGER NOT NULL REFERENCES projects,
    pipeline              TEXT NOT NULL,
    layer                 TEXT NOT NULL,
    src                   TEXT NOT NULL,
    trust                 REAL NOT NULL,
    author                TEXT NOT NULL,
    drift                 REAL NOT NULL,
    generation            INTEGER NOT NULL,
    length                INTEGER NOT NULL, -- in characters
    digest                BLOB NOT NULL,
    created_at            REAL NOT NULL,
    refreshed_at          REAL NOT NULL,
    valid_from            REAL,
    valid_to              REAL,
    chat                  INTEGER REFERENCES chats, -- the writer
    signer                TEXT, -- the identity whose signature was verified; NULL once it is revoked
    signature             TEXT,
    is_disputed           INTEGER NOT NULL DEFAULT FALSE,
    base_trust            REAL NOT NULL, -- this and the next three columns are the inputs of calibration
    credit                REAL NOT NULL DEFAULT 0,
    read_count            INTEGER NOT NULL DEFAULT 0,
    has_negative_evidence INTEGER NOT NULL DEFAULT FALSE,
    UNIQUE (id, project, pipeline)
) STRICT;
CREATE INDEX notes_by_digest ON notes (digest, project, pipeline);
CREATE INDEX notes_by_time ON notes (project, refreshed_at, pipeline);
CREATE INDEX disputed_notes ON notes (project) WHERE is_disputed;
CREATE INDEX notes_of_the_user ON notes (project, refreshed_at) WHERE src = 'user_verified';

-- Every author of a note that was repeated, including the first. A note that only one chat wrote needs no row.
CREATE TABLE note_authors (
    note       INTEGER NOT NULL REFERENCES notes,
    created_at REAL NOT NULL, -- identifies the row on every machine; the earliest equals `notes.created_at`
    chat       INTEGER REFERENCES chats ON DELETE SET NULL, -- NULL for an author on another machine
    author     TEXT NOT NULL,
    src        TEXT NOT NULL,
    base_trust REAL NOT NULL,
    layer      TEXT NOT NULL,
    drift      REAL NOT NULL,
    signer     TEXT,
    signature  TEXT,
    files      TEXT NOT NULL, -- JSON: the `files` that this author passed
    edge_types TEXT NOT NULL, -- JSON: the types of the edges that this author added
    PRIMARY KEY (note, created_at)
) STRICT, WITHOUT ROWID;

-- A note's content is the concatenation of its passages, in order of `start`.
CREATE TABLE passages (
    id         INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, because the indexes use it as a cursor
    note       INTEGER NOT NULL REFERENCES notes,
    start      INTEGER NOT NULL,
    word_count INTEGER NOT NULL,
    text       TEXT NOT NULL,
    UNIQUE (note, start)
) STRICT;

-- The full-text index. Its rowid is `passages.id`.
CREATE VIRTUAL TABLE passage_terms USING fts5 (
    terms,
    content = '',
    tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*' tokenchars '+#'"
);
INSERT INTO passage_terms (passage_terms, rank) VALUES ('secure-delete', 1);

-- Deleted passages whose terms are still in `passage_terms`. It is empty except during an erasure.
CREATE TABLE erased_passages (
    id    INTEGER PRIMARY KEY,
    text  TEXT NOT NULL,
    paths TEXT NOT NULL -- the note's files, for its first passage
) STRICT;

-- Passage embeddings, which the embedder and sync insert in any order.
CREATE TABLE vectors (
    seq     INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, because the indexes use it as a cursor
    passage INTEGER NOT NULL UNIQUE REFERENCES passages,
    vector  BLOB NOT NULL -- one signed byte for each dimension
) STRICT;

-- The embedding of the task that a note was written for. A ranking signal that is never synced.
CREATE TABLE task_embeddings (
    note   INTEGER PRIMARY KEY REFERENCES notes,
    vector BLOB NOT NULL
) STRICT;

-- The unfiltered content of notes from which terminal output was removed.
CREATE TABLE raw_contents (
    note INTEGER PRIMARY KEY REFERENCES notes,
    text TEXT NOT NULL
) STRICT;

-- The `files` argument of a note.
CREATE TABLE note_files (
    note INTEGER NOT NULL REFERENCES notes,
    path TEXT NOT NULL,
    PRIMARY KEY (note, path)
) STRICT, WITHOUT ROWID;

-- Checksums of the files and lines that a note cites, taken when it was written.
CREATE TABLE file_references (
    note             INTEGER NOT NULL REFERENCES notes,
    path             TEXT NOT NULL,
    line             INTEGER NOT NULL, -- 0 means the whole file
    checksums        BLOB NOT NULL,
    occurrence_count INTEGER NOT NULL,
    PRIMARY KEY (note, path, line, checksums)
) STRICT, WITHOUT ROWID;

-- Typed edges between notes. `supersedes` and `absorbs` hide `dst`. `disputes` is a model's correction of a user's note.
CREATE TABLE edges (
    src       INTEGER NOT NULL REFERENCES notes,
    type      TEXT NOT NULL,
    dst       INTEGER NOT NULL REFERENCES notes,
    weight    REAL NOT NULL,
    merged_at REAL, -- for `absorbs`, the start time of the consolidation run
    PRIMARY KEY (src, type, dst)
) STRICT, WITHOUT ROWID;
CREATE INDEX edges_by_dst ON edges (dst, type);
CREATE INDEX dispute_edges ON edges (dst) WHERE type = 'disputes';

-- One row for each chat, subagent, named role or proxy of a remote chat.
CREATE TABLE chats (
    id                   INTEGER PRIMARY KEY,
    key                  TEXT NOT NULL UNIQUE, -- identifies the chat when it reconnects
    parent               INTEGER REFERENCES chats, -- set for a subagent
    project              INTEGER NOT NULL REFERENCES projects,
    working_directory    TEXT NOT NULL, -- a file URI
    pipeline             TEXT NOT NULL,
    agent                TEXT NOT NULL COLLATE NOCASE,
    address              TEXT NOT NULL COLLATE NOCASE UNIQUE,
    host                 TEXT NOT NULL,
    created_at           REAL NOT NULL,
    opened_at            REAL NOT NULL, -- the most recent opening
    last_seen_at         REAL NOT NULL,
    closed_at            REAL,
    client_id            TEXT NOT NULL DEFAULT '',
    process              TEXT NOT NULL DEFAULT '', -- pid and start time; '' means none
    host_process         TEXT NOT NULL DEFAULT '',
    activity             TEXT NOT NULL DEFAULT '', -- '' until a hook has fired
    activity_at          REAL NOT NULL DEFAULT 0,
    block_reason         TEXT NOT NULL DEFAULT '',
    blocked_until        REAL,
    is_greeted           INTEGER NOT NULL DEFAULT FALSE,
    inbox_socket         TEXT NOT NULL DEFAULT '', -- Claude Code's messaging socket
    transcript           TEXT NOT NULL DEFAULT '',
    transcript_state     TEXT NOT NULL DEFAULT '{}', -- JSON: the read offset and token counts
    title                TEXT NOT NULL DEFAULT '',
    task                 TEXT NOT NULL DEFAULT '',
    model                TEXT NOT NULL DEFAULT '',
    requires_approval    INTEGER NOT NULL DEFAULT FALSE,
    may_wake             INTEGER, -- NULL means the setting for its host
    role                 TEXT NOT NULL DEFAULT '',
    automatic_turn_count INTEGER NOT NULL DEFAULT 0, -- turns that NCP started since the last prompt
    machine              TEXT NOT NULL DEFAULT '' -- set for the proxy of a remote chat
) STRICT;
CREATE INDEX open_chats ON chats (project, agent) WHERE closed_at IS NULL;
CREATE INDEX chats_by_closing ON chats (project, closed_at);
CREATE INDEX chats_by_process ON chats (host_process) WHERE host_process != '';

-- Tool calls that a before-tool event attributed to a subagent.
CREATE TABLE subagent_calls (
    call_id    TEXT PRIMARY KEY,
    chat_key   TEXT NOT NULL,
    created_at REAL NOT NULL
) STRICT, WITHOUT ROWID;

-- Chat links that differ from the default. Each is stored once in each direction.
CREATE TABLE chat_links (
    chat      INTEGER NOT NULL REFERENCES chats,
    peer      INTEGER NOT NULL REFERENCES chats,
    is_linked INTEGER NOT NULL, -- FALSE after a hang-up
    PRIMARY KEY (chat, peer)
) STRICT, WITHOUT ROWID;

-- The position of a chat on the dashboard's canvas, relative to its project's frame.
CREATE TABLE canvas_positions (
    chat INTEGER PRIMARY KEY REFERENCES chats,
    x    INTEGER NOT NULL,
    y    INTEGER NOT NULL
) STRICT;

-- The state that an agent reports about itself.
CREATE TABLE agent_states (
    chat  INTEGER PRIMARY KEY REFERENCES chats,
    state TEXT NOT NULL -- JSON
) STRICT;

-- Turns posted with `ncp_post_turn`.
CREATE TABLE turns (
    seq         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL,
    chat        INTEGER REFERENCES chats, -- NULL if the chat's own project was erased
    project     INTEGER NOT NULL REFERENCES projects,
    pipeline    TEXT NOT NULL,
    agent       TEXT NOT NULL COLLATE NOCASE,
    created_at  REAL NOT NULL,
    usage       TEXT NOT NULL, -- JSON: the reported model, tokens and cost
    task        TEXT NOT NULL,
    summary     TEXT NOT NULL,
    full_result TEXT NOT NULL,
    UNIQUE (id, project, pipeline, agent)
) STRICT;
CREATE INDEX turns_by_agent ON turns (project, agent, pipeline);

-- Whispers, asks, answers and handoffs.
CREATE TABLE messages (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, because the outbox refers to it
    id         TEXT NOT NULL UNIQUE,
    project    INTEGER NOT NULL REFERENCES projects,
    pipeline   TEXT NOT NULL,
    sender     INTEGER REFERENCES chats, -- NULL means NCP
    target     TEXT NOT NULL,
    type       TEXT NOT NULL,
    detail     TEXT, -- the kind of an ask, or the outcome that an answer reports
    ref        TEXT,
    confidence REAL,
    created_at REAL NOT NULL,
    expires_at REAL,
    urgency    REAL NOT NULL,
    inhibition REAL NOT NULL,
    trace_id   TEXT NOT NULL,
    signer     TEXT,
    signature  TEXT,
    nmp        TEXT NOT NULL, -- JSON: the NMP message without its text
    text       TEXT NOT NULL
) STRICT;
CREATE INDEX messages_by_trace ON messages (trace_id);

-- One row for each recipient of a message.
CREATE TABLE deliveries (
    id              INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, because sidecars hold it as a receipt
    message         INTEGER NOT NULL REFERENCES messages,
    project         INTEGER NOT NULL REFERENCES projects,
    agent           TEXT NOT NULL COLLATE NOCASE, -- '*' means the next chat that joins
    chat            INTEGER REFERENCES chats, -- NULL until a chat named `agent` joins
    is_reassignable INTEGER NOT NULL, -- to the next chat named `agent`; FALSE if sent over an explicit link
    state           TEXT NOT NULL CHECK (state IN ('held', 'queued', 'shown', 'acknowledged', 'expired', 'refused')),
    due_at          REAL -- when the hold or the time to live expires
) STRICT;
CREATE INDEX deliveries_by_message ON deliveries (message);
CREATE INDEX waiting_by_chat ON deliveries (chat) WHERE state IN ('queued', 'shown');
CREATE INDEX queued_by_agent ON deliveries (project, agent) WHERE state = 'queued';
CREATE INDEX deliveries_by_due ON deliveries (due_at) WHERE state IN ('held', 'queued') AND due_at IS NOT NULL;

-- One row for each recipient of an ask.
CREATE TABLE asks (
    delivery INTEGER PRIMARY KEY REFERENCES deliveries,
    due_at   REAL NOT NULL,
    asker    INTEGER NOT NULL REFERENCES chats, -- or its successor
    outcome  TEXT CHECK (outcome IN ('answered', 'declined', 'refused', 'blocked', 'gone', 'expired')),
    answer   INTEGER REFERENCES messages ON DELETE SET NULL -- the message that reported `outcome`
) STRICT;
CREATE INDEX open_asks ON asks (due_at) WHERE outcome IS NULL;
CREATE INDEX interrupted_asks ON asks (due_at) WHERE outcome IN ('blocked', 'gone');

-- The notifications that a chat has had about a delivery. Each kind is sent once.
CREATE TABLE notifications (
    delivery INTEGER NOT NULL REFERENCES deliveries,
    chat     INTEGER NOT NULL REFERENCES chats,
    kind     TEXT NOT NULL,
    PRIMARY KEY (delivery, chat, kind)
) STRICT, WITHOUT ROWID;

-- Wakes that were requested, for rate limiting and error reports.
CREATE TABLE wakes (
    chat       INTEGER NOT NULL REFERENCES chats,
    created_at REAL NOT NULL,
    error      TEXT -- NULL while pending, '' after success
) STRICT;
CREATE INDEX wakes_by_chat ON wakes (chat, created_at);

-- The notes that each chat was shown.
CREATE TABLE note_impressions (
    note               INTEGER NOT NULL REFERENCES notes,
    chat               INTEGER NOT NULL REFERENCES chats,
    pipeline           TEXT NOT NULL,
    is_in_turn         INTEGER NOT NULL, -- shown since the chat last posted a turn
    pending_read_count INTEGER NOT NULL, -- since the last calibration
    PRIMARY KEY (note, chat)
) STRICT, WITHOUT ROWID;
CREATE INDEX impressions_in_turn ON note_impressions (chat) WHERE is_in_turn;
CREATE INDEX pending_impressions ON note_impressions (note) WHERE pending_read_count;

-- The notes that were shown during a turn.
CREATE TABLE turn_notes (
    turn INTEGER NOT NULL REFERENCES turns,
    note INTEGER NOT NULL REFERENCES notes,
    PRIMARY KEY (turn, note)
) STRICT, WITHOUT ROWID;

-- The notes that record a decision.
CREATE TABLE decisions (
    note            INTEGER PRIMARY KEY REFERENCES notes,
    tags            TEXT NOT NULL, -- JSON
    initial_outcome TEXT NOT NULL -- as passed to `ncp_record_decision`
) STRICT;

-- Outcomes recorded with `ncp_record_outcome`.
CREATE TABLE outcomes (
    project    INTEGER NOT NULL REFERENCES projects,
    id         TEXT NOT NULL,
    success    INTEGER NOT NULL,
    weight     REAL NOT NULL,
    remark     TEXT NOT NULL,
    chat       INTEGER REFERENCES chats,
    created_at REAL NOT NULL,
    UNIQUE (project, id)
) STRICT;

-- Evidence for or against a note or an author. Calibration applies each row once.
CREATE TABLE evidence (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, because the outbox refers to it
    project    INTEGER NOT NULL REFERENCES projects,
    kind       TEXT NOT NULL,
    source     TEXT NOT NULL, -- an outcome's id, or the sender of a dissent or reward
    note       INTEGER REFERENCES notes,
    author     TEXT,
    amount     REAL NOT NULL,
    is_applied INTEGER NOT NULL,
    UNIQUE (note, kind, source, project)
) STRICT;
CREATE UNIQUE INDEX evidence_on_authors ON evidence (project, source) WHERE note IS NULL;
CREATE INDEX pending_evidence ON evidence (seq) WHERE NOT is_applied;

-- The parameters of each author's beta distribution.
CREATE TABLE reputations (
    project      INTEGER NOT NULL REFERENCES projects,
    author       TEXT NOT NULL COLLATE NOCASE,
    alpha        REAL NOT NULL,
    beta         REAL NOT NULL,
    observations INTEGER NOT NULL,
    PRIMARY KEY (project, author)
) STRICT, WITHOUT ROWID;

-- Ed25519 public keys.
CREATE TABLE identities (
    id             TEXT PRIMARY KEY,
    public_key     TEXT NOT NULL,
    label          TEXT COLLATE NOCASE,
    key_file       TEXT,
    created_at     REAL NOT NULL,
    revoked_at     REAL,
    source_project INTEGER REFERENCES projects -- the shared project that it came from
) STRICT;
CREATE INDEX identities_by_label ON identities (label);

-- Digests of each signature and of its first use, for replay detection.
CREATE TABLE signature_uses (
    key     BLOB PRIMARY KEY,
    label   BLOB NOT NULL,
    details BLOB
) STRICT, WITHOUT ROWID;

-- Task results, by task signature.
CREATE TABLE memos (
    seq               INTEGER PRIMARY KEY,
    project           INTEGER NOT NULL REFERENCES projects,
    pipeline          TEXT NOT NULL,
    signature         TEXT NOT NULL,
    task              TEXT NOT NULL,
    result_summary    TEXT NOT NULL,
    output_tokens_est INTEGER NOT NULL,
    written_by        TEXT NOT NULL,
    created_at        REAL NOT NULL,
    hit_count         INTEGER NOT NULL,
    chat              INTEGER REFERENCES chats,
    UNIQUE (project, pipeline, signature)
) STRICT;

-- The notes that a memo depends on.
CREATE TABLE memo_notes (
    memo INTEGER NOT NULL REFERENCES memos ON DELETE CASCADE,
    note INTEGER NOT NULL REFERENCES notes,
    PRIMARY KEY (memo, note)
) STRICT, WITHOUT ROWID;

-- Token and cost totals.
CREATE TABLE spending (
    project            INTEGER NOT NULL REFERENCES projects,
    pipeline           TEXT NOT NULL,
    agent              TEXT NOT NULL COLLATE NOCASE,
    model              TEXT NOT NULL,
    source             TEXT NOT NULL,
    turns              INTEGER NOT NULL,
    input_tokens       INTEGER NOT NULL,
    output_tokens      INTEGER NOT NULL,
    cache_read_tokens  INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    usd                REAL NOT NULL,
    PRIMARY KEY (project, pipeline, agent, model, source)
) STRICT, WITHOUT ROWID;

-- The tokens that a chat's host or its posted turns have reported, and the other side has not.
CREATE TABLE unmatched_usage (
    id                 INTEGER PRIMARY KEY,
    chat               INTEGER NOT NULL REFERENCES chats,
    pipeline           TEXT NOT NULL,
    model              TEXT NOT NULL,
    source             TEXT NOT NULL,
    is_current_turn    INTEGER NOT NULL DEFAULT TRUE,
    input_tokens       INTEGER NOT NULL,
    output_tokens      INTEGER NOT NULL,
    cache_read_tokens  INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL
) STRICT;
CREATE INDEX unmatched_usage_by_chat ON unmatched_usage (chat, is_current_turn);

-- The model responses whose tokens are in `spending`. The transcript of a forked chat repeats them.
CREATE TABLE counted_responses (
    project INTEGER NOT NULL REFERENCES projects,
    digest  BLOB NOT NULL,
    PRIMARY KEY (project, digest)
) STRICT, WITHOUT ROWID;

-- Totals of NCP's own tokens, wakes and memo lookups.
CREATE TABLE counters (
    project  INTEGER NOT NULL REFERENCES projects,
    pipeline TEXT NOT NULL,
    agent    TEXT NOT NULL COLLATE NOCASE,
    name     TEXT NOT NULL,
    value    INTEGER NOT NULL,
    PRIMARY KEY (project, pipeline, agent, name)
) STRICT, WITHOUT ROWID;

-- Claims on paths and named resources. `worktree` is a file URI, and `pattern` is relative to it.
CREATE TABLE claims (
    id             INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, because `conflict_attempts.key` depends on it
    chat           INTEGER NOT NULL REFERENCES chats,
    project        INTEGER NOT NULL REFERENCES projects,
    worktree       TEXT NOT NULL, -- '' for a named resource
    pattern        TEXT NOT NULL,
    literal_prefix TEXT NOT NULL, -- `pattern` up to its first wildcard
    reason         TEXT NOT NULL,
    created_at     REAL NOT NULL,
    is_expired     INTEGER NOT NULL,
    UNIQUE (chat, worktree, pattern)
) STRICT;
CREATE INDEX claims_by_stem ON claims (project, literal_prefix);
CREATE INDEX claims_by_worktree ON claims (worktree, literal_prefix);

-- Chats whose claim request conflicted with `claim`. They are notified when it ends.
CREATE TABLE claim_waits (
    claim INTEGER NOT NULL REFERENCES claims ON DELETE CASCADE,
    chat  INTEGER NOT NULL REFERENCES chats,
    PRIMARY KEY (claim, chat)
) STRICT, WITHOUT ROWID;

-- Patterns that the broker watches for a claim, a review or an `ncp_inbox` call.
CREATE TABLE file_watches (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    purpose     TEXT NOT NULL,
    chat        INTEGER NOT NULL REFERENCES chats,
    worktree    TEXT NOT NULL,
    pattern     TEXT NOT NULL,
    claim       INTEGER REFERENCES claims ON DELETE CASCADE,
    review      INTEGER REFERENCES messages,
    directories TEXT NOT NULL, -- JSON: the directories to watch
    scan        TEXT NOT NULL, -- JSON: the stat signature of each file
    UNIQUE (chat, purpose, worktree, pattern)
) STRICT;
CREATE INDEX file_watches_by_claim ON file_watches (claim);

-- The files that each chat changed.
CREATE TABLE edits (
    chat       INTEGER NOT NULL REFERENCES chats,
    worktree   TEXT NOT NULL,
    path       TEXT NOT NULL,
    edited_at  REAL NOT NULL,
    is_pending INTEGER NOT NULL,
    PRIMARY KEY (chat, worktree, path)
) STRICT, WITHOUT ROWID;
CREATE INDEX pending_edits ON edits (worktree, path) WHERE is_pending;

-- The commits that each chat made.
CREATE TABLE commits (
    chat         INTEGER NOT NULL REFERENCES chats,
    hash         TEXT NOT NULL,
    subject      TEXT NOT NULL,
    committed_at REAL NOT NULL,
    UNIQUE (chat, hash)
) STRICT;

-- How often a chat has attempted a tool call that conflicts with another chat's work.
CREATE TABLE conflict_attempts (
    key           BLOB PRIMARY KEY,
    attempt_count INTEGER NOT NULL,
    attempted_at  REAL NOT NULL
) STRICT, WITHOUT ROWID;

-- The messages that are handoffs.
CREATE TABLE handoffs (
    message    INTEGER PRIMARY KEY REFERENCES messages,
    assignee   INTEGER REFERENCES chats ON DELETE SET NULL,
    is_waiting INTEGER NOT NULL -- TRUE again if the assignee's headless run fails
) STRICT;
CREATE INDEX waiting_handoffs ON handoffs (message) WHERE is_waiting;

-- The chat that took over from a stopped chat.
CREATE TABLE chat_successors (
    chat       INTEGER PRIMARY KEY REFERENCES chats,
    successor  INTEGER NOT NULL REFERENCES chats,
    created_at REAL NOT NULL
) STRICT;

-- Handoffs and requests that are reserved for a run of `ncp handoff`.
CREATE TABLE headless_assignments (
    message            INTEGER PRIMARY KEY REFERENCES messages,
    process            TEXT NOT NULL,
    delivery           INTEGER REFERENCES deliveries,
    original_recipient INTEGER REFERENCES chats ON DELETE SET NULL,
    assignee           INTEGER REFERENCES chats ON DELETE SET NULL -- the run's chat, once it opens the message
) STRICT;

-- The asks that pin a diff. The diff is in the message's text.
CREATE TABLE reviews (
    message     INTEGER PRIMARY KEY REFERENCES messages,
    worktree    TEXT NOT NULL,
    base        TEXT NOT NULL,
    head        TEXT NOT NULL,
    round       INTEGER NOT NULL,
    previous    INTEGER REFERENCES reviews ON DELETE SET NULL,
    diff_length INTEGER NOT NULL DEFAULT 0 -- the diff is this many characters at the end of the message's text
) STRICT;

-- The files of a review, as they were when its diff was pinned.
CREATE TABLE review_files (
    review         INTEGER NOT NULL REFERENCES reviews,
    path           TEXT NOT NULL,
    line_checksums BLOB, -- NULL if the file did not exist, or the diff excludes it
    is_in_diff     INTEGER NOT NULL,
    fingerprint    TEXT, -- of a changed file; if NULL, `line_checksums` are compared instead
    UNIQUE (review, path)
) STRICT;

-- Each reviewer's verdict on a review.
CREATE TABLE verdicts (
    review         INTEGER NOT NULL REFERENCES reviews,
    reviewer       INTEGER NOT NULL REFERENCES chats,
    verdict        TEXT NOT NULL,
    findings       TEXT NOT NULL, -- JSON
    comment_length INTEGER NOT NULL DEFAULT 0, -- the reviewer wrote this many characters at the start of the answer
    UNIQUE (review, reviewer)
) STRICT;

-- The event log that `ncp watch` and the dashboard follow.
CREATE TABLE events (
    seq         INTEGER PRIMARY KEY AUTOINCREMENT,
    created_at  REAL NOT NULL,
    project     INTEGER NOT NULL REFERENCES projects,
    kind        TEXT NOT NULL,
    description TEXT NOT NULL, -- contains no text from agents
    message     INTEGER REFERENCES messages
) STRICT;

-- Erasures and revocations, which a restore repeats in an earlier copy of the store. No row holds erased text.
CREATE TABLE tombstones (
    seq        INTEGER PRIMARY KEY,
    kind       TEXT NOT NULL,
    key        TEXT NOT NULL, -- a digest of the record's id and creation time, or the id of a revoked identity
    created_at REAL NOT NULL,
    detail     TEXT NOT NULL, -- JSON: the public key and label of a revoked local identity
    UNIQUE (key, created_at)
) STRICT;

-- The projects that are replicated through PostgreSQL.
CREATE TABLE shared_projects (
    project             INTEGER PRIMARY KEY REFERENCES projects,
    log_position        INTEGER NOT NULL DEFAULT 0, -- the last entry read from the server's log
    log_stamp           TEXT NOT NULL DEFAULT '',
    rejected_count      INTEGER NOT NULL DEFAULT 0,
    last_rejection      TEXT NOT NULL DEFAULT '',
    checkpoint_position INTEGER NOT NULL DEFAULT 0 -- the entry that has the timestamp `log_stamp`
) STRICT;

-- The erasures that the server's log must contain. A full sync sends them again, so they outlive a restore of it.
CREATE TABLE shared_erasures (
    project   INTEGER NOT NULL REFERENCES projects,
    arguments TEXT NOT NULL, -- as in `outbox`
    PRIMARY KEY (project, arguments)
) STRICT, WITHOUT ROWID;

-- Deliveries from another machine, to which their state changes are reported.
CREATE TABLE inbound_deliveries (
    delivery INTEGER PRIMARY KEY REFERENCES deliveries,
    machine  TEXT NOT NULL,
    address  TEXT NOT NULL -- the original recipient
) STRICT;

-- Changes that have not reached the server. The triggers below insert them.
CREATE TABLE outbox (
    seq        INTEGER PRIMARY KEY,
    project    INTEGER NOT NULL REFERENCES projects,
    kind       TEXT NOT NULL,
    arguments  TEXT NOT NULL, -- JSON: the arguments of the entry builder for `kind`
    created_at REAL NOT NULL DEFAULT (unixepoch('subsec'))
) STRICT;
CREATE INDEX outbox_by_project ON outbox (project);

-- Triggers insert into this view. It drops the changes of a project that is not shared, or is being erased.
CREATE VIEW changes (project, kind, arguments) AS SELECT project, kind, arguments FROM outbox;

CREATE TRIGGER enqueue_change INSTEAD OF INSERT ON changes BEGIN
    INSERT INTO outbox (project, kind, arguments)
    SELECT project, NEW.kind, NEW.arguments FROM shared_projects CROSS JOIN projects ON id = project
    WHERE project = NEW.project;
END;

CREATE TRIGGER new_note AFTER INSERT ON notes WHEN NEW.project IN (SELECT project FROM shared_projects) BEGIN
    INSERT INTO changes VALUES (NEW.project, 'note', json_array(NEW.seq));
END;

CREATE TRIGGER repeated_note AFTER UPDATE OF refreshed_at ON notes BEGIN
    INSERT INTO changes VALUES (NEW.project, 'repeat', json_array(NEW.seq));
END;

-- A machine that requires signatures may have rejected the note, and so needs its content again.
CREATE TRIGGER signed_note AFTER UPDATE OF signature ON notes WHEN NEW.signature != coalesce(OLD.signature, '') BEGIN
    INSERT INTO changes VALUES (NEW.project, 'note', json_array(NEW.seq));
END;

CREATE TRIGGER disputed_note AFTER UPDATE OF is_disputed ON notes WHEN NEW.is_disputed != OLD.is_disputed BEGIN
    INSERT INTO changes VALUES (NEW.project, 'dispute', json_array(NEW.seq, random()));
END;

CREATE TRIGGER new_decision AFTER INSERT ON decisions BEGIN
    INSERT INTO changes SELECT project, 'repeat', json_array(seq) FROM notes WHERE seq = NEW.note;
END;

CREATE TRIGGER new_vector AFTER INSERT ON vectors WHEN EXISTS (SELECT 1 FROM shared_projects) BEGIN
    INSERT INTO changes SELECT project, 'vector', json_array(NEW.passage)
    FROM passages p JOIN notes ON seq = note WHERE p.id = NEW.passage;
END;

CREATE TRIGGER new_edge AFTER INSERT ON edges WHEN NEW.type != 'absorbs' BEGIN
    INSERT INTO changes SELECT project, 'edge', json_array(NEW.src, NEW.type, NEW.dst) FROM notes WHERE seq = NEW.src;
END;

CREATE TRIGGER new_outcome AFTER INSERT ON outcomes BEGIN
    INSERT INTO changes VALUES (NEW.project, 'outcome', json_array(NEW.id));
END;

CREATE TRIGGER new_evidence AFTER INSERT ON evidence BEGIN
    INSERT INTO changes VALUES (NEW.project, 'evidence', json_array(NEW.seq));
END;

CREATE TRIGGER new_identity AFTER INSERT ON identities WHEN NEW.source_project IS NULL BEGIN
    INSERT INTO changes SELECT project, 'identity', json_array(NEW.id) FROM shared_projects;
END;

CREATE TRIGGER revoked_identity AFTER UPDATE OF revoked_at ON identities WHEN OLD.revoked_at IS NULL BEGIN
    INSERT INTO changes SELECT project, 'identity', json_array(NEW.id) FROM shared_projects WHERE coalesce(project = NEW.source_project, TRUE);
END;

-- A note whose `author` was cleared has lost its last known author. Another machine may know of more, and keep it.
CREATE TRIGGER erased_note BEFORE DELETE ON notes WHEN OLD.project IN (SELECT project FROM shared_projects) BEGIN
    INSERT INTO changes SELECT OLD.project, 'erasure', json_array(
        iif(OLD.author = '', 'author', 'note'), OLD.pipeline, OLD.id, CAST(created_at * 1000000 AS INTEGER)
    ) FROM (SELECT OLD.created_at AS created_at UNION SELECT created_at FROM note_authors WHERE note = OLD.seq);
END;

CREATE TRIGGER new_author AFTER INSERT ON note_authors BEGIN
    INSERT INTO changes SELECT project, 'author', json_array(seq, CAST(NEW.created_at * 1000000 AS INTEGER))
    FROM notes WHERE seq = NEW.note;
END;

CREATE TRIGGER changed_author AFTER UPDATE OF src, signature, files, edge_types ON note_authors BEGIN
    INSERT INTO changes SELECT project, 'author', json_array(seq, CAST(NEW.created_at * 1000000 AS INTEGER))
    FROM notes WHERE seq = NEW.note;
END;

CREATE TRIGGER erased_author AFTER DELETE ON note_authors BEGIN
    INSERT INTO changes
    SELECT project, 'erasure', json_array('author', pipeline, id, CAST(OLD.created_at * 1000000 AS INTEGER))
    FROM notes WHERE seq = OLD.note;
END;

-- Erasing a note's earliest author empties all its entries on the server, so it is sent again under its new key.
CREATE TRIGGER transferred_note AFTER UPDATE OF created_at ON notes
WHEN NEW.created_at != OLD.created_at AND NEW.project IN (SELECT project FROM shared_projects) BEGIN
    INSERT INTO changes VALUES (NEW.project, 'note', json_array(NEW.seq));
    INSERT INTO changes SELECT NEW.project, 'author', json_array(note, CAST(created_at * 1000000 AS INTEGER))
    FROM note_authors WHERE note = NEW.seq;
    INSERT INTO changes SELECT NEW.project, 'edge', json_array(src, type, dst)
    FROM edges WHERE (src = NEW.seq OR dst = NEW.seq) AND type != 'absorbs';
    INSERT INTO changes SELECT NEW.project, 'dispute', json_array(NEW.seq, NULL) WHERE NEW.is_disputed;
    INSERT INTO changes SELECT NEW.project, 'evidence', json_array(seq) FROM evidence WHERE note = NEW.seq;
    INSERT INTO changes SELECT NEW.project, 'vector', json_array(id) FROM passages WHERE note = NEW.seq;
END;

CREATE TRIGGER erased_outcome AFTER DELETE ON outcomes BEGIN
    INSERT INTO changes VALUES (OLD.project, 'erasure', json_array('outcome', OLD.id, CAST(OLD.created_at * 1000000 AS INTEGER)));
END;

CREATE TRIGGER erased_message AFTER DELETE ON messages WHEN OLD.project IN (SELECT project FROM shared_projects) BEGIN
    INSERT INTO changes SELECT OLD.project, 'erasure', json_array('message', OLD.id) WHERE OLD.target = '' OR EXISTS (
        SELECT 1 FROM deliveries JOIN chats c ON c.id = chat WHERE message = OLD.seq AND c.machine != ''
    );
END;

CREATE TRIGGER new_erasure AFTER INSERT ON outbox WHEN NEW.kind = 'erasure' BEGIN
    INSERT OR IGNORE INTO shared_erasures (project, arguments) VALUES (NEW.project, NEW.arguments);
END;

-- The server no longer has delivered mail, so the next join could not otherwise find that it must be erased.
CREATE TRIGGER erased_message_after_leaving AFTER DELETE ON messages
WHEN OLD.project NOT IN (SELECT project FROM shared_projects) BEGIN
    INSERT OR IGNORE INTO shared_erasures (project, arguments)
    SELECT id, json_array('message', OLD.id) FROM projects WHERE id = OLD.project AND EXISTS (
        SELECT 1 FROM deliveries JOIN chats c ON c.id = chat WHERE message = OLD.seq AND c.machine != ''
    );
END;

CREATE TRIGGER new_delivery AFTER INSERT ON deliveries WHEN NEW.state = 'queued' BEGIN
    INSERT INTO changes SELECT project, 'message', json_array(NEW.message, NEW.id)
    FROM chats WHERE id = NEW.chat AND machine != '';
END;

CREATE TRIGGER moved_delivery AFTER UPDATE OF state, chat ON deliveries WHEN EXISTS (SELECT 1 FROM shared_projects) BEGIN
    INSERT INTO changes SELECT project, 'message', json_array(NEW.message, NEW.id)
    FROM chats WHERE id = NEW.chat AND machine != '' AND NEW.state = 'queued';
    INSERT INTO changes SELECT m.project, 'receipt', json_array(m.id, a.machine, a.address, NEW.state)
    FROM inbound_deliveries a, messages m WHERE a.delivery = NEW.id AND m.seq = NEW.message AND NEW.state != 'queued';
END;

CREATE TRIGGER ended_ask AFTER UPDATE OF outcome ON asks WHEN NEW.outcome NOT IN ('answered', 'declined') BEGIN
    INSERT INTO changes SELECT m.project, 'receipt', json_array(m.id, a.machine, a.address, NEW.outcome)
    FROM inbound_deliveries a JOIN deliveries d ON d.id = a.delivery JOIN messages m ON m.seq = d.message
    WHERE a.delivery = NEW.delivery;
END;

CREATE TRIGGER new_handoff AFTER INSERT ON handoffs BEGIN
    INSERT INTO changes SELECT project, 'message', json_array(seq, NULL) FROM messages WHERE seq = NEW.message AND target = '';
END;

CREATE TRIGGER taken_handoff AFTER UPDATE ON handoffs BEGIN
    INSERT INTO changes SELECT project, 'taking', json_array(seq, random()) FROM messages WHERE seq = NEW.message;
END;

CREATE TRIGGER new_file_reference AFTER INSERT ON file_references BEGIN
    INSERT INTO changes SELECT project, 'repeat', json_array(seq) FROM notes WHERE seq = NEW.note;
END;
