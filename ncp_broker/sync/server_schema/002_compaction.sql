-- A redundant entry is first emptied, and then deleted once no machine depends on its row.
-- Functions are replaced rather than created, because restoring a version 1 dump over this schema leaves them behind.
-- A connection keeps the plans that it made while the log was small. So the functions disable sequential scans, and
-- write `+project` in a lookup by subject, which rules out the indexes that start with that column.

ALTER TABLE ncp.log ADD COLUMN dependencies text[]; -- an erasure of any of these subjects also empties the entry
-- Rows from `applied_position` to `seen_position` are never deleted. One of them is the machine's checkpoint, by which
-- it detects a restored log, and the others hold the keys of the entries that it may send again.
ALTER TABLE ncp.machines
    ADD COLUMN applied_position bigint NOT NULL DEFAULT 0, -- its store has every entry up to this one
    ADD COLUMN seen_position bigint NOT NULL DEFAULT 0;    -- the head at its last exchange
DROP INDEX IF EXISTS ncp.log_project_subject_idx;
CREATE INDEX ON ncp.log (subject) WHERE subject IS NOT NULL;
CREATE INDEX ON ncp.log USING gin (dependencies) WITH (fastupdate = off) WHERE dependencies IS NOT NULL;
CREATE INDEX ON ncp.log (project, position) WHERE body IS NULL;

-- The heartbeats of version 1 may contain the text of a chat's task.
UPDATE ncp.machines m SET chats = '[]', seen_position = p.head FROM ncp.projects p WHERE p.id = m.project;

-- Version 1 logged each repeat as a copy of the note. Of equal copies, keep the first and the most recently refreshed.
-- Bodies are matched as text, here and below, because the JSON operators reject some escapes in some encodings.
UPDATE ncp.log l SET key = NULL, body = NULL
FROM (
    SELECT project, position, row_number() OVER (copies ORDER BY position) AS position_rank,
           row_number() OVER (copies ORDER BY refreshed_at DESC, position) AS refresh_rank
    FROM (
        SELECT project, position, subject,
               substring(body::text FROM ',"refreshed_at":([0-9]+\.?[0-9]*)')::numeric AS refreshed_at,
               sha256(convert_to(regexp_replace(body::text, ',"(refreshed_at|trust)":[^,]*', '', 'g'), 'UTF8')) AS digest
        FROM ncp.log WHERE kind = 'note' AND subject IS NOT NULL AND body IS NOT NULL
    ) AS notes WINDOW copies AS (PARTITION BY project, subject, digest)
) AS ranked
WHERE (l.project, l.position) = (ranked.project, ranked.position) AND position_rank > 1 AND refresh_rank > 1;

UPDATE ncp.log l SET body = NULL WHERE kind = 'dispute' AND EXISTS (
    SELECT FROM ncp.log later
    WHERE (later.project, later.subject, later.kind) = (l.project, l.subject, l.kind) AND later.position > l.position
);

CREATE OR REPLACE FUNCTION ncp.get_signature(note_json text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(substring(note_json FROM ',"signature":"([^"]*)"'), '')
$$;

-- False if the log was emptied, or restored from a copy that preceded the checkpoint.
CREATE OR REPLACE FUNCTION ncp.has_checkpoint(_project integer, _position bigint, _stamp text)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _position = 0 OR EXISTS (
        SELECT FROM ncp.log WHERE project = _project AND position = _position AND extract(epoch FROM at)::text = _stamp
    )
$$;

-- Empty the entries that those after `_previous_head`, all from one connection, make redundant.
CREATE OR REPLACE FUNCTION ncp.empty_redundant_entries(_project integer, _machine text, _previous_head bigint)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    applied bigint := (SELECT applied_position FROM ncp.machines WHERE project = _project AND id = _machine);
    added record;
BEGIN
    FOR added IN
        SELECT position, kind, subject, dependencies, writer FROM ncp.log
        WHERE project = _project AND position > _previous_head AND kind IN ('erasure', 'dispute', 'repeat', 'taking')
    LOOP
        CASE added.kind
        WHEN 'erasure' THEN
            UPDATE ncp.log SET key = NULL, body = NULL, vector = NULL, subject = NULL, dependencies = NULL
            WHERE +project = _project AND kind != 'erasure'
              AND (subject = added.subject OR dependencies @> ARRAY[added.subject]);
        WHEN 'dispute' THEN
            UPDATE ncp.log SET body = NULL
            WHERE +project = _project AND subject = added.subject AND kind = 'dispute' AND position < added.position
              AND body IS NOT NULL;
        WHEN 'repeat' THEN
            -- A repeat has the note's whole state on its machine. That includes the machine's earlier repeats, except
            -- after a restore of its store, until it has read them again.
            UPDATE ncp.log SET key = NULL, body = NULL
            WHERE +project = _project AND subject = added.subject AND kind = 'repeat' AND position < added.position
              AND body IS NOT NULL AND machine = _machine AND (position <= applied OR writer = added.writer);
        WHEN 'taking' THEN
            -- Those of other machines stay, so that concurrent assignees learn of each other.
            UPDATE ncp.log SET body = NULL
            WHERE +project = _project AND dependencies @> added.dependencies AND kind = 'taking'
              AND position < added.position AND body IS NOT NULL AND machine = _machine;
        END CASE;
    END LOOP;
END $$;

DROP FUNCTION ncp.append(integer, text, text, float8[], text[], text[], text[], bytea[], text[], bytea[]);

-- Append entries, and return the new head. Each element of `dependency_lists` is a JSON array of subjects.
-- Positions are allocated under a lock that is held until the commit. So they become visible in order, and a reader
-- that has passed one can never miss an earlier one. It is one statement, so a client that dies blocks no other.
CREATE OR REPLACE FUNCTION ncp.append(
    _project integer, _machine text, _writer text, ages float8[], recipients text[], kinds text[], subjects text[],
    keys bytea[], bodies text[], vectors bytea[], dependency_lists text[] DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    previous_head bigint;
    new_head bigint;
BEGIN
    SELECT head INTO STRICT previous_head FROM ncp.projects WHERE id = _project FOR NO KEY UPDATE;
    WITH added AS (
        INSERT INTO ncp.log (
            project, position, at, machine, writer, recipient, kind, subject, key, body, vector, dependencies
        )
        SELECT _project, previous_head + e.n, now() - e.age * interval '1 second', _machine, _writer,
               e.recipient, e.kind, e.subject, e.key, e.body::json, e.vector, parsed.dependencies
        FROM unnest(ages, recipients, kinds, subjects, keys, bodies, vectors, dependency_lists) WITH ORDINALITY
             AS e (age, recipient, kind, subject, key, body, vector, dependency_list, n),
             LATERAL (SELECT array_agg(value) FROM json_array_elements_text(e.dependency_list::json))
             AS parsed (dependencies)
        WHERE NOT EXISTS (
            SELECT FROM unnest(parsed.dependencies || e.subject) AS required (subject), LATERAL (
                SELECT FROM ncp.log l
                WHERE +l.project = _project AND l.subject = required.subject AND l.kind = 'erasure' LIMIT 1
            ) AS erasure
        ) AND (e.kind != 'note' OR NOT EXISTS (
            -- A note is stored again only with a new signature, without which some machines have rejected it.
            SELECT FROM ncp.log l
            WHERE +l.project = _project AND l.subject = e.subject AND l.kind = 'note' AND l.body IS NOT NULL
              AND ncp.get_signature(e.body) IN ('', ncp.get_signature(l.body::text))
        )) AND (e.kind != 'dispute' OR e.body NOT LIKE '%"nonce":null}' OR NOT EXISTS (
            -- A dispute without a nonce is from a full sync, perhaps of an old store, so it never overrides the log.
            SELECT FROM ncp.log l WHERE +l.project = _project AND l.subject = e.subject AND l.kind = 'dispute'
        ))
        ON CONFLICT (project, key) DO NOTHING RETURNING position
    ) SELECT coalesce(max(position), previous_head) INTO new_head FROM added;
    IF new_head > previous_head THEN
        PERFORM ncp.empty_redundant_entries(_project, _machine, previous_head);
        UPDATE ncp.projects SET head = new_head WHERE id = _project;
        PERFORM pg_notify('ncp_' || _project, _writer);
    END IF;
    UPDATE ncp.machines SET seen_position = new_head WHERE project = _project AND id = _machine;
    RETURN new_head;
END $$;

-- Record a machine's progress, empty the mail that it has stored, and delete the empty rows that no machine depends on.
-- Return its next checkpoint: the position and stamp of the last row. It never waits for an append.
CREATE OR REPLACE FUNCTION ncp.advance_machine(
    _project integer, _machine text, _applied_position bigint, OUT last_position bigint, OUT last_stamp text
) LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    -- The lock keeps another machine from deleting the checkpoint's row before `seen_position` covers it.
    PERFORM pg_advisory_xact_lock(x'4E4350'::integer, _project);
    SELECT position, extract(epoch FROM at)::text INTO last_position, last_stamp
    FROM ncp.log WHERE project = _project ORDER BY position DESC LIMIT 1;
    last_position := coalesce(last_position, 0);
    last_stamp := coalesce(last_stamp, '');
    UPDATE ncp.machines SET applied_position = _applied_position, seen_position = last_position
    WHERE project = _project AND id = _machine
      AND (applied_position, seen_position) != (_applied_position, last_position);
    UPDATE ncp.log SET body = NULL WHERE project = _project AND position = ANY (ARRAY(
        SELECT position FROM ncp.log
        WHERE project = _project AND recipient = _machine AND body IS NOT NULL AND position <= _applied_position
        FOR UPDATE SKIP LOCKED
    ));
    DELETE FROM ncp.log WHERE project = _project AND position = ANY (ARRAY(
        SELECT position FROM ncp.log l WHERE project = _project AND body IS NULL AND NOT EXISTS (
            SELECT FROM ncp.machines m
            WHERE m.project = _project AND l.position BETWEEN m.applied_position AND m.seen_position
        ) FOR UPDATE SKIP LOCKED
    ));
END $$;
