-- Erasing a row erases whatever refers to it, unless the reference says SET NULL.
-- Times are seconds since the epoch. A pipeline of '' means none.

CREATE TABLE projects (
    id   INTEGER PRIMARY KEY,
    root TEXT NOT NULL UNIQUE
) STRICT;
INSERT INTO projects VALUES (0, ''); -- holds the global notes

-- The results of recent calls, so that one which is sent again happens once.
CREATE TABLE calls (
    link   TEXT NOT NULL,
    number INTEGER NOT NULL,
    at     REAL NOT NULL,
    result TEXT NOT NULL,
    PRIMARY KEY (link, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE notes (
    seq          INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, because the outbox names rows by it
    id           TEXT NOT NULL,
    project      INTEGER NOT NULL REFERENCES projects,
    pipeline     TEXT NOT NULL,
    layer        TEXT NOT NULL,
    src          TEXT NOT NULL,
    trust        REAL NOT NULL,
    author       TEXT NOT NULL,
    drift        REAL NOT NULL,
    generation   INTEGER NOT NULL,
    length       INTEGER NOT NULL, -- in characters
    digest       BLOB NOT NULL,
    created_at   REAL NOT NULL,
    refreshed_at REAL NOT NULL,
    valid_from   REAL,
    valid_to     REAL,
    chat         INTEGER REFERENCES chats, -- that wrote it
    signer       TEXT, -- the identity whose signature was verified, until that is revoked
    signature    TEXT,
    is_disputed  INTEGER NOT NULL DEFAULT FALSE,

    -- What calibration makes its trust from.
    base_trust   REAL NOT NULL,
    credit       REAL NOT NULL DEFAULT 0,
    reads        INTEGER NOT NULL DEFAULT 0,
    is_doubted   INTEGER NOT NULL DEFAULT FALSE,

    UNIQUE (id, project, pipeline) -- programs choose ids like "c1", and do so again in the next pipeline
) STRICT;
CREATE INDEX notes_by_digest ON notes (digest, project, pipeline);
CREATE INDEX notes_by_time ON notes (project, refreshed_at, pipeline);
CREATE INDEX disputed_notes ON notes (project) WHERE is_disputed;
CREATE INDEX notes_of_the_user ON notes (project, refreshed_at) WHERE src = 'user_verified';

-- A note's text is its passages, joined in order.
CREATE TABLE passages (
    id    INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, because the indexes follow it as a cursor
    note  INTEGER NOT NULL REFERENCES notes,
    start INTEGER NOT NULL,
    words INTEGER NOT NULL,
    text  TEXT NOT NULL,
    UNIQUE (note, start)
) STRICT;

-- One row for each passage, under its id.
CREATE VIRTUAL TABLE words USING fts5 (
    terms,
    content = '',
    contentless_delete = 1,
    tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*' tokenchars '+#'"
);

-- Filled in the order of the passages, behind the writes.
CREATE TABLE vectors (
    passage INTEGER PRIMARY KEY REFERENCES passages,
    vector  BLOB NOT NULL -- one signed byte a dimension
) STRICT;

-- Those that another machine made, until their turn comes.
CREATE TABLE offered_vectors (
    passage INTEGER PRIMARY KEY REFERENCES passages,
    vector  BLOB NOT NULL
) STRICT;

-- What a note's writer was doing. It is only a hint for the ranking, and stays on this machine.
CREATE TABLE note_tasks (
    note   INTEGER PRIMARY KEY REFERENCES notes,
    vector BLOB NOT NULL
) STRICT;

-- The text as it arrived, for notes from which noise was filtered.
CREATE TABLE originals (
    note INTEGER PRIMARY KEY REFERENCES notes,
    text TEXT NOT NULL
) STRICT;

CREATE TABLE note_files (
    note INTEGER NOT NULL REFERENCES notes,
    path TEXT NOT NULL,
    PRIMARY KEY (note, path)
) STRICT, WITHOUT ROWID;

-- The files that a note names, as they were when it was written.
CREATE TABLE anchors (
    note   INTEGER NOT NULL REFERENCES notes,
    path   TEXT NOT NULL,
    line   INTEGER NOT NULL, -- 0 is the whole file
    sums   BLOB NOT NULL,    -- checksums, never the text
    copies INTEGER NOT NULL,
    PRIMARY KEY (note, path, line, sums)
) STRICT, WITHOUT ROWID;

CREATE TABLE edges (
    src    INTEGER NOT NULL REFERENCES notes,
    type   TEXT NOT NULL,
    dst    INTEGER NOT NULL REFERENCES notes,
    weight REAL NOT NULL,
    PRIMARY KEY (src, type, dst)
) STRICT, WITHOUT ROWID;
CREATE INDEX edges_by_dst ON edges (dst, type);

CREATE TABLE chats (
    id            INTEGER PRIMARY KEY,
    key           TEXT NOT NULL UNIQUE, -- what makes it the same chat when it returns
    parent        INTEGER REFERENCES chats, -- set for a subagent
    project       INTEGER NOT NULL REFERENCES projects,
    folder        TEXT NOT NULL, -- a file URI
    pipeline      TEXT NOT NULL,
    agent         TEXT NOT NULL COLLATE NOCASE,
    address       TEXT NOT NULL COLLATE NOCASE UNIQUE,
    host          TEXT NOT NULL,
    created_at    REAL NOT NULL,
    opened_at     REAL NOT NULL, -- the last time
    seen_at       REAL NOT NULL,
    closed_at     REAL,

    -- Who speaks for it. A process is its pid and its start time; '' is none.
    link          TEXT NOT NULL DEFAULT '',
    process       TEXT NOT NULL DEFAULT '',
    host_process  TEXT NOT NULL DEFAULT '',

    -- What its host has told.
    activity      TEXT NOT NULL DEFAULT '', -- '' until a hook has fired
    activity_at   REAL NOT NULL DEFAULT 0,
    blocked_by    TEXT NOT NULL DEFAULT '',
    blocked_until REAL,
    is_greeted    INTEGER NOT NULL DEFAULT FALSE,
    inbox         TEXT NOT NULL DEFAULT '', -- Claude Code's own socket
    transcript    TEXT NOT NULL DEFAULT '',
    reading       TEXT NOT NULL DEFAULT '{}', -- JSON: how far the transcript has been read, and its token counts
    title         TEXT NOT NULL DEFAULT '',
    task          TEXT NOT NULL DEFAULT '',
    model         TEXT NOT NULL DEFAULT '',

    -- What the user has set.
    asks_first    INTEGER NOT NULL DEFAULT FALSE,
    may_wake      INTEGER, -- NULL follows the setting for its host
    role          TEXT NOT NULL DEFAULT '',

    own_turns     INTEGER NOT NULL DEFAULT 0, -- turns that NCP started or continued since the user's last prompt
    machine       TEXT NOT NULL DEFAULT '' -- set if it stands in for a chat on that one
) STRICT;
CREATE INDEX open_chats ON chats (project, agent) WHERE closed_at IS NULL;
CREATE INDEX chats_by_closing ON chats (project, closed_at);
CREATE INDEX chats_by_process ON chats (host_process) WHERE host_process != '';

-- Calls that a before-tool event showed to be a subagent's.
CREATE TABLE subagent_calls (
    call TEXT PRIMARY KEY,
    chat TEXT NOT NULL, -- the subagent's key
    at   REAL NOT NULL
) STRICT, WITHOUT ROWID;

-- Only the lines that differ from the default. Each is stored from both ends.
CREATE TABLE lines (
    chat     INTEGER NOT NULL REFERENCES chats,
    other    INTEGER NOT NULL REFERENCES chats,
    is_drawn INTEGER NOT NULL, -- or else it was hung up
    PRIMARY KEY (chat, other)
) STRICT, WITHOUT ROWID;

-- Where the user has put a chat on the dashboard, within its project's frame.
CREATE TABLE boxes (
    chat INTEGER PRIMARY KEY REFERENCES chats,
    x    INTEGER NOT NULL,
    y    INTEGER NOT NULL
) STRICT;

CREATE TABLE states (
    chat  INTEGER PRIMARY KEY REFERENCES chats,
    state TEXT NOT NULL -- JSON
) STRICT;

CREATE TABLE turns (
    seq        INTEGER PRIMARY KEY,
    id         TEXT NOT NULL,
    chat       INTEGER REFERENCES chats, -- NULL if it was of another project, which has been erased
    project    INTEGER NOT NULL REFERENCES projects,
    pipeline   TEXT NOT NULL,
    agent      TEXT NOT NULL COLLATE NOCASE,
    created_at REAL NOT NULL,
    usage      TEXT NOT NULL, -- JSON: the model, tokens and cost, as reported
    task       TEXT NOT NULL,
    summary    TEXT NOT NULL,
    full       TEXT NOT NULL,
    UNIQUE (id, project, pipeline, agent)
) STRICT;
CREATE INDEX turns_by_agent ON turns (project, agent, pipeline);

CREATE TABLE messages (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT, -- as for notes
    id         TEXT NOT NULL UNIQUE,
    project    INTEGER NOT NULL REFERENCES projects,
    pipeline   TEXT NOT NULL,
    sender     INTEGER REFERENCES chats, -- NULL is NCP itself
    target     TEXT NOT NULL,
    type       TEXT NOT NULL,
    detail     TEXT, -- an ask's kind, or how the ask of an answer ended
    ref        TEXT,
    confidence REAL,
    created_at REAL NOT NULL,
    expires_at REAL,
    urgency    REAL NOT NULL,
    inhibition REAL NOT NULL,
    trace_id   TEXT NOT NULL,
    signer     TEXT,
    signature  TEXT,
    nmp        TEXT NOT NULL, -- JSON: its NMP form, without the text
    text       TEXT NOT NULL
) STRICT;
CREATE INDEX messages_by_trace ON messages (trace_id);

-- One row for each receiver of a message.
CREATE TABLE deliveries (
    id       INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, because sidecars hold these as receipts
    message  INTEGER NOT NULL REFERENCES messages,
    project  INTEGER NOT NULL REFERENCES projects,
    agent    TEXT NOT NULL COLLATE NOCASE, -- '*' is whoever joins next
    chat     INTEGER REFERENCES chats,     -- NULL until a chat of that name joins
    may_pass INTEGER NOT NULL,             -- to the next chat of that name; not if it came by a drawn line
    state    TEXT NOT NULL CHECK (state IN ('held', 'queued', 'shown', 'acknowledged', 'expired', 'refused')),
    due_at   REAL -- when its hold or its time to live runs out
) STRICT;
CREATE INDEX deliveries_by_message ON deliveries (message);
CREATE INDEX waiting_by_chat ON deliveries (chat) WHERE state IN ('queued', 'shown');
CREATE INDEX queued_by_agent ON deliveries (project, agent) WHERE state = 'queued';
CREATE INDEX deliveries_by_due ON deliveries (due_at) WHERE state IN ('held', 'queued') AND due_at IS NOT NULL;

-- One row for each chat that was asked.
CREATE TABLE asks (
    delivery INTEGER PRIMARY KEY REFERENCES deliveries,
    due_at   REAL NOT NULL,
    asker    INTEGER NOT NULL REFERENCES chats, -- or the chat that has taken over from it
    outcome  TEXT CHECK (outcome IN ('answered', 'declined', 'refused', 'blocked', 'gone', 'expired')),
    answer   INTEGER REFERENCES messages ON DELETE SET NULL -- what told the asker of the outcome
) STRICT;
CREATE INDEX stranded_asks ON asks (due_at) WHERE outcome IN ('blocked', 'gone');
CREATE INDEX open_asks ON asks (due_at) WHERE outcome IS NULL;

-- The ways in which a chat has been prodded about a delivery. Each happens once.
CREATE TABLE prods (
    delivery INTEGER NOT NULL REFERENCES deliveries,
    chat     INTEGER NOT NULL REFERENCES chats,
    way      TEXT NOT NULL,
    PRIMARY KEY (delivery, chat, way)
) STRICT, WITHOUT ROWID;

CREATE TABLE wakes (
    chat    INTEGER NOT NULL REFERENCES chats,
    at      REAL NOT NULL,
    problem TEXT -- NULL until it has been carried out, and then '' if that went well
) STRICT;
CREATE INDEX wakes_by_chat ON wakes (chat, at);

-- The notes that a chat has been shown.
CREATE TABLE sightings (
    note       INTEGER NOT NULL REFERENCES notes,
    chat       INTEGER NOT NULL REFERENCES chats,
    pipeline   TEXT NOT NULL,
    is_in_turn INTEGER NOT NULL, -- since it last posted one
    uncounted  INTEGER NOT NULL, -- how often, since the last calibration
    PRIMARY KEY (note, chat)
) STRICT, WITHOUT ROWID;
CREATE INDEX sightings_in_turn ON sightings (chat) WHERE is_in_turn;
CREATE INDEX uncounted_sightings ON sightings (note) WHERE uncounted;

CREATE TABLE turn_notes (
    turn INTEGER NOT NULL REFERENCES turns,
    note INTEGER NOT NULL REFERENCES notes,
    PRIMARY KEY (turn, note)
) STRICT, WITHOUT ROWID;

CREATE TABLE decisions (
    note   INTEGER PRIMARY KEY REFERENCES notes,
    tags   TEXT NOT NULL, -- JSON
    stated TEXT NOT NULL  -- its outcome, if that was known as it was recorded
) STRICT;

CREATE TABLE outcomes (
    project INTEGER NOT NULL REFERENCES projects,
    id      TEXT NOT NULL,
    success INTEGER NOT NULL,
    weight  REAL NOT NULL,
    remark  TEXT NOT NULL,
    chat    INTEGER REFERENCES chats,
    at      REAL NOT NULL,
    UNIQUE (project, id)
) STRICT;

CREATE TABLE evidence (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT, -- as for notes
    project    INTEGER NOT NULL REFERENCES projects,
    kind       TEXT NOT NULL,
    source     TEXT NOT NULL, -- an outcome's id, or who dissents or rewards
    note       INTEGER REFERENCES notes,
    author     TEXT,
    amount     REAL NOT NULL,
    is_applied INTEGER NOT NULL,
    UNIQUE (note, kind, source, project)
) STRICT;
CREATE UNIQUE INDEX evidence_on_authors ON evidence (project, source) WHERE note IS NULL;
CREATE INDEX pending_evidence ON evidence (seq) WHERE NOT is_applied;

CREATE TABLE reputations (
    project      INTEGER NOT NULL REFERENCES projects,
    author       TEXT NOT NULL COLLATE NOCASE,
    alpha        REAL NOT NULL,
    beta         REAL NOT NULL,
    observations INTEGER NOT NULL,
    PRIMARY KEY (project, author)
) STRICT, WITHOUT ROWID;

CREATE TABLE identities (
    id         TEXT PRIMARY KEY,
    public_key TEXT NOT NULL,
    label      TEXT COLLATE NOCASE,
    key_file   TEXT,
    created_at REAL NOT NULL,
    revoked_at REAL,
    via        INTEGER REFERENCES projects -- the shared project from which it came
) STRICT;
CREATE INDEX identities_by_label ON identities (label);

-- Digests of each signature, and of what it was first used for.
CREATE TABLE signature_uses (
    key     BLOB PRIMARY KEY,
    label   BLOB NOT NULL,
    details BLOB
) STRICT, WITHOUT ROWID;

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

CREATE TABLE memo_notes (
    memo INTEGER NOT NULL REFERENCES memos ON DELETE CASCADE,
    note INTEGER NOT NULL REFERENCES notes,
    PRIMARY KEY (memo, note)
) STRICT, WITHOUT ROWID;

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

CREATE TABLE counters (
    project  INTEGER NOT NULL REFERENCES projects,
    pipeline TEXT NOT NULL,
    agent    TEXT NOT NULL COLLATE NOCASE,
    name     TEXT NOT NULL,
    value    INTEGER NOT NULL,
    PRIMARY KEY (project, pipeline, agent, name)
) STRICT, WITHOUT ROWID;

-- A worktree is a file URI, and a path is relative to it.
CREATE TABLE claims (
    id         INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, because warnings are kept by it
    chat       INTEGER NOT NULL REFERENCES chats,
    project    INTEGER NOT NULL REFERENCES projects,
    worktree   TEXT NOT NULL, -- '' for a named resource
    pattern    TEXT NOT NULL,
    stem       TEXT NOT NULL, -- the pattern up to its first wildcard
    reason     TEXT NOT NULL,
    created_at REAL NOT NULL,
    has_lapsed INTEGER NOT NULL,
    UNIQUE (chat, worktree, pattern)
) STRICT;
CREATE INDEX claims_by_stem ON claims (project, stem);

-- Chats that were refused because of a claim.
CREATE TABLE claim_waits (
    claim INTEGER NOT NULL REFERENCES claims ON DELETE CASCADE,
    chat  INTEGER NOT NULL REFERENCES chats,
    PRIMARY KEY (claim, chat)
) STRICT, WITHOUT ROWID;

CREATE TABLE lookouts (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    purpose  TEXT NOT NULL,
    chat     INTEGER NOT NULL REFERENCES chats,
    worktree TEXT NOT NULL,
    pattern  TEXT NOT NULL,
    claim    INTEGER REFERENCES claims ON DELETE CASCADE,
    review   INTEGER REFERENCES messages,
    folders  TEXT NOT NULL, -- JSON: those to watch
    scan     TEXT NOT NULL, -- JSON: its files' stamps
    UNIQUE (chat, purpose, worktree, pattern)
) STRICT;
CREATE INDEX lookouts_by_claim ON lookouts (claim);

CREATE TABLE edits (
    chat       INTEGER NOT NULL REFERENCES chats,
    worktree   TEXT NOT NULL,
    path       TEXT NOT NULL,
    at         REAL NOT NULL,
    is_pending INTEGER NOT NULL,
    PRIMARY KEY (chat, worktree, path)
) STRICT, WITHOUT ROWID;
CREATE INDEX pending_edits ON edits (worktree, path) WHERE is_pending;

CREATE TABLE commits (
    chat    INTEGER NOT NULL REFERENCES chats,
    hash    TEXT NOT NULL,
    subject TEXT NOT NULL,
    at      REAL NOT NULL,
    UNIQUE (chat, hash)
) STRICT;

-- How often a chat has tried something that it was warned of.
CREATE TABLE warnings (
    key   BLOB PRIMARY KEY,
    tries INTEGER NOT NULL,
    at    REAL NOT NULL
) STRICT, WITHOUT ROWID;

-- The messages that are handoffs.
CREATE TABLE handoffs (
    message    INTEGER PRIMARY KEY REFERENCES messages,
    taker      INTEGER REFERENCES chats ON DELETE SET NULL,
    is_waiting INTEGER NOT NULL -- again, if its taker was a run that failed
) STRICT;
CREATE INDEX waiting_handoffs ON handoffs (message) WHERE is_waiting;

-- Who took over from a chat that had stopped.
CREATE TABLE heirs (
    chat INTEGER PRIMARY KEY REFERENCES chats,
    heir INTEGER NOT NULL REFERENCES chats,
    at   REAL NOT NULL
) STRICT;

-- What is out with a run of `ncp handoff`.
CREATE TABLE errands (
    message  INTEGER PRIMARY KEY REFERENCES messages,
    process  TEXT NOT NULL,
    delivery INTEGER REFERENCES deliveries,
    was_for  INTEGER REFERENCES chats ON DELETE SET NULL,
    reader   INTEGER REFERENCES chats ON DELETE SET NULL -- the run's chat, once it has opened the message
) STRICT;

-- The asks that pin a diff, which is in their text.
CREATE TABLE reviews (
    message  INTEGER PRIMARY KEY REFERENCES messages,
    worktree TEXT NOT NULL,
    base     TEXT NOT NULL,
    head     TEXT NOT NULL,
    round    INTEGER NOT NULL,
    previous INTEGER REFERENCES reviews ON DELETE SET NULL
) STRICT;

CREATE TABLE review_files (
    review     INTEGER NOT NULL REFERENCES reviews,
    path       TEXT NOT NULL,
    outline    BLOB, -- a checksum for each line; NULL if there was no file
    is_in_diff INTEGER NOT NULL,
    UNIQUE (review, path)
) STRICT;

CREATE TABLE verdicts (
    review   INTEGER NOT NULL REFERENCES reviews,
    reviewer INTEGER NOT NULL REFERENCES chats,
    verdict  TEXT NOT NULL,
    findings TEXT NOT NULL, -- JSON
    UNIQUE (review, reviewer)
) STRICT;

-- The feed of what happens, for the user.
CREATE TABLE events (
    seq     INTEGER PRIMARY KEY AUTOINCREMENT,
    at      REAL NOT NULL,
    project INTEGER NOT NULL REFERENCES projects,
    kind    TEXT NOT NULL,
    what    TEXT NOT NULL, -- in NCP's own words
    message INTEGER REFERENCES messages
) STRICT;

-- The projects that are shared with other machines.
CREATE TABLE shares (
    project      INTEGER PRIMARY KEY REFERENCES projects,
    position     INTEGER NOT NULL DEFAULT 0, -- how far the server's log has been read
    stamp        TEXT NOT NULL DEFAULT '',
    refused      INTEGER NOT NULL DEFAULT 0,
    last_refusal TEXT NOT NULL DEFAULT ''
) STRICT;

-- The deliveries that came from another machine, which is told how they fare.
CREATE TABLE arrivals (
    delivery INTEGER PRIMARY KEY REFERENCES deliveries,
    machine  TEXT NOT NULL,
    address  TEXT NOT NULL -- to which it was sent, though it may have passed on since
) STRICT;

-- What is still to be sent. The triggers below fill it, so no way of writing can forget to.
CREATE TABLE outbox (
    seq     INTEGER PRIMARY KEY,
    project INTEGER NOT NULL REFERENCES projects,
    kind    TEXT NOT NULL,
    names   TEXT NOT NULL, -- JSON: the arguments of that kind's method in sync/outgoing.py
    at      REAL NOT NULL DEFAULT (unixepoch('subsec'))
) STRICT;
CREATE INDEX outbox_by_project ON outbox (project);

CREATE VIEW changes (project, kind, names) AS SELECT project, kind, names FROM outbox;
CREATE TRIGGER change INSTEAD OF INSERT ON changes BEGIN
    -- A project that is being erased has lost its row by now, and is erased only here.
    INSERT INTO outbox (project, kind, names)
    SELECT project, NEW.kind, NEW.names FROM shares CROSS JOIN projects ON id = project WHERE project = NEW.project;
END;

CREATE TRIGGER new_note AFTER INSERT ON notes WHEN NEW.project IN (SELECT project FROM shares) BEGIN
    INSERT INTO changes VALUES (NEW.project, 'note', json_array(NEW.seq));
END;
CREATE TRIGGER repeated_note AFTER UPDATE OF refreshed_at ON notes BEGIN
    INSERT INTO changes VALUES (NEW.project, 'note', json_array(NEW.seq));
END;
CREATE TRIGGER disputed_note AFTER UPDATE OF is_disputed ON notes WHEN NEW.is_disputed != OLD.is_disputed BEGIN
    INSERT INTO changes VALUES (NEW.project, 'dispute', json_array(NEW.seq, random()));
END;
CREATE TRIGGER new_anchor AFTER INSERT ON anchors BEGIN
    INSERT INTO changes SELECT project, 'note', json_array(seq) FROM notes WHERE seq = NEW.note;
END;
CREATE TRIGGER new_decision AFTER INSERT ON decisions BEGIN
    INSERT INTO changes SELECT project, 'note', json_array(seq) FROM notes WHERE seq = NEW.note;
END;
CREATE TRIGGER new_vector AFTER INSERT ON vectors WHEN EXISTS (SELECT 1 FROM shares) BEGIN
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
CREATE TRIGGER new_identity AFTER INSERT ON identities WHEN NEW.via IS NULL BEGIN
    INSERT INTO changes SELECT project, 'identity', json_array(NEW.id) FROM shares;
END;
CREATE TRIGGER revoked_identity AFTER UPDATE OF revoked_at ON identities WHEN OLD.revoked_at IS NULL BEGIN
    INSERT INTO changes SELECT project, 'identity', json_array(NEW.id) FROM shares WHERE coalesce(project = NEW.via, TRUE);
END;

CREATE TRIGGER erased_note AFTER DELETE ON notes WHEN OLD.project IN (SELECT project FROM shares) BEGIN
    INSERT INTO changes VALUES (
        OLD.project, 'erasure', json_array('note', OLD.pipeline, OLD.id, CAST(OLD.created_at * 1000000 AS INTEGER))
    );
END;
CREATE TRIGGER erased_outcome AFTER DELETE ON outcomes BEGIN
    INSERT INTO changes VALUES (OLD.project, 'erasure', json_array('outcome', OLD.id, CAST(OLD.at * 1000000 AS INTEGER)));
END;
CREATE TRIGGER erased_message AFTER DELETE ON messages WHEN OLD.project IN (SELECT project FROM shares) BEGIN
    INSERT INTO changes SELECT OLD.project, 'erasure', json_array('message', OLD.id) WHERE OLD.target = '' OR EXISTS (
        SELECT 1 FROM deliveries JOIN chats c ON c.id = chat WHERE message = OLD.seq AND c.machine != ''
    );
END;

CREATE TRIGGER new_delivery AFTER INSERT ON deliveries WHEN NEW.state = 'queued' BEGIN
    INSERT INTO changes SELECT project, 'message', json_array(NEW.message, NEW.id)
    FROM chats WHERE id = NEW.chat AND machine != '';
END;
CREATE TRIGGER moved_delivery AFTER UPDATE OF state, chat ON deliveries WHEN EXISTS (SELECT 1 FROM shares) BEGIN
    INSERT INTO changes SELECT project, 'message', json_array(NEW.message, NEW.id)
    FROM chats WHERE id = NEW.chat AND machine != '' AND NEW.state = 'queued';
    INSERT INTO changes SELECT m.project, 'receipt', json_array(m.id, a.machine, a.address, NEW.state)
    FROM arrivals a, messages m WHERE a.delivery = NEW.id AND m.seq = NEW.message AND NEW.state != 'queued';
END;
CREATE TRIGGER ended_ask AFTER UPDATE OF outcome ON asks WHEN NEW.outcome NOT IN ('answered', 'declined') BEGIN
    INSERT INTO changes SELECT m.project, 'receipt', json_array(m.id, a.machine, a.address, NEW.outcome)
    FROM arrivals a JOIN deliveries d ON d.id = a.delivery JOIN messages m ON m.seq = d.message
    WHERE a.delivery = NEW.delivery;
END;
CREATE TRIGGER new_handoff AFTER INSERT ON handoffs BEGIN
    INSERT INTO changes SELECT project, 'message', json_array(seq, NULL) FROM messages WHERE seq = NEW.message AND target = '';
END;
CREATE TRIGGER taken_handoff AFTER UPDATE ON handoffs BEGIN
    INSERT INTO changes SELECT project, 'taking', json_array(seq, random()) FROM messages WHERE seq = NEW.message;
END;
