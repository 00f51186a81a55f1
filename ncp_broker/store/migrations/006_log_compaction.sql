ALTER TABLE shared_projects ADD COLUMN checkpoint_position INTEGER NOT NULL DEFAULT 0;

-- The erasures that the server's log must contain. A full sync sends them again, so they outlive a restore of it.
CREATE TABLE shared_erasures (
    project   INTEGER NOT NULL REFERENCES projects,
    arguments TEXT NOT NULL, -- as in `outbox`
    PRIMARY KEY (project, arguments)
) STRICT, WITHOUT ROWID;
INSERT OR IGNORE INTO shared_erasures (project, arguments) SELECT project, arguments FROM outbox WHERE kind = 'erasure';

DROP TRIGGER repeated_note;
DROP TRIGGER new_decision;
DROP TRIGGER new_file_reference;

CREATE TRIGGER repeated_note AFTER UPDATE OF refreshed_at ON notes BEGIN
    INSERT INTO changes VALUES (NEW.project, 'repeat', json_array(NEW.seq));
END;

-- A machine that requires signatures may have rejected the note, and so needs its content again.
CREATE TRIGGER signed_note AFTER UPDATE OF signature ON notes WHEN NEW.signature != coalesce(OLD.signature, '') BEGIN
    INSERT INTO changes VALUES (NEW.project, 'note', json_array(NEW.seq));
END;

CREATE TRIGGER new_decision AFTER INSERT ON decisions BEGIN
    INSERT INTO changes SELECT project, 'repeat', json_array(seq) FROM notes WHERE seq = NEW.note;
END;

CREATE TRIGGER new_file_reference AFTER INSERT ON file_references BEGIN
    INSERT INTO changes SELECT project, 'repeat', json_array(seq) FROM notes WHERE seq = NEW.note;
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
