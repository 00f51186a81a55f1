-- FTS5 can remove one row's terms in place only from a table without `contentless_delete`. Both kinds have the same
-- segment format, so the index is copied instead of rebuilt, after a merge has dropped the rows marked as deleted.
INSERT INTO passage_terms (passage_terms) VALUES ('optimize');
ALTER TABLE passage_terms RENAME TO previous_terms;
CREATE VIRTUAL TABLE passage_terms USING fts5 (
    terms,
    content = '',
    tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*' tokenchars '+#'"
);
REPLACE INTO passage_terms_data (id, block) SELECT id, block FROM previous_terms_data;
INSERT INTO passage_terms_idx (segid, term, pgno) SELECT segid, term, pgno FROM previous_terms_idx;
INSERT INTO passage_terms_docsize (id, sz) SELECT id, sz FROM previous_terms_docsize;
DROP TABLE previous_terms;
INSERT INTO passage_terms (passage_terms, rank) VALUES ('secure-delete', 1);

CREATE TABLE erased_passages (
    id    INTEGER PRIMARY KEY,
    text  TEXT NOT NULL,
    paths TEXT NOT NULL -- the note's files, for its first passage
) STRICT;

-- Passages are embedded in any order, so a vector from another machine no longer has to wait for its turn.
DROP TRIGGER new_vector;
ALTER TABLE vectors RENAME TO previous_vectors;
CREATE TABLE vectors (
    seq     INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, because the indexes use it as a cursor
    passage INTEGER NOT NULL UNIQUE REFERENCES passages,
    vector  BLOB NOT NULL -- one signed byte for each dimension
) STRICT;
INSERT INTO vectors (passage, vector) SELECT passage, vector FROM previous_vectors ORDER BY passage;
INSERT OR IGNORE INTO vectors (passage, vector) SELECT passage, vector FROM remote_vectors ORDER BY passage;
DROP TABLE previous_vectors;
DROP TABLE remote_vectors;

CREATE TRIGGER new_vector AFTER INSERT ON vectors WHEN EXISTS (SELECT 1 FROM shared_projects) BEGIN
    INSERT INTO changes SELECT project, 'vector', json_array(NEW.passage)
    FROM passages p JOIN notes ON seq = note WHERE p.id = NEW.passage;
END;

-- Earlier formats were written without `secure_delete`, so copies of live rows may be anywhere in the file.
CREATE TABLE pending_vacuum (unused INTEGER) STRICT;
