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

ALTER TABLE review_files ADD COLUMN fingerprint TEXT;
