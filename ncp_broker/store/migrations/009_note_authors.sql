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

CREATE INDEX dispute_edges ON edges (dst) WHERE type = 'disputes';

DROP TRIGGER erased_note;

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
