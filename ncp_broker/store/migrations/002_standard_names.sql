-- Rename tables, columns and indexes, and move the time of a merge out of `edges.weight`.
-- SQLite rewrites the views, triggers and foreign keys that refer to a renamed table or column.

ALTER TABLE calls RENAME TO idempotency_keys;
ALTER TABLE idempotency_keys RENAME link TO client_id;
ALTER TABLE idempotency_keys RENAME number TO request_number;
ALTER TABLE idempotency_keys RENAME at TO created_at;

ALTER TABLE notes RENAME reads TO read_count;
ALTER TABLE notes RENAME is_doubted TO has_negative_evidence;
ALTER TABLE passages RENAME words TO word_count;
ALTER TABLE words RENAME TO passage_terms;
ALTER TABLE offered_vectors RENAME TO remote_vectors;
ALTER TABLE note_tasks RENAME TO task_embeddings;
ALTER TABLE originals RENAME TO raw_contents;
ALTER TABLE anchors RENAME TO file_references;
ALTER TABLE file_references RENAME sums TO checksums;
ALTER TABLE file_references RENAME copies TO occurrence_count;

ALTER TABLE edges ADD merged_at REAL;
UPDATE edges SET merged_at = weight, weight = 1 WHERE type = 'absorbs';

ALTER TABLE chats RENAME folder TO working_directory;
ALTER TABLE chats RENAME seen_at TO last_seen_at;
ALTER TABLE chats RENAME link TO client_id;
ALTER TABLE chats RENAME blocked_by TO block_reason;
ALTER TABLE chats RENAME inbox TO inbox_socket;
ALTER TABLE chats RENAME reading TO transcript_state;
ALTER TABLE chats RENAME asks_first TO requires_approval;
ALTER TABLE chats RENAME own_turns TO automatic_turn_count;
ALTER TABLE subagent_calls RENAME call TO call_id;
ALTER TABLE subagent_calls RENAME chat TO chat_key;
ALTER TABLE subagent_calls RENAME at TO created_at;
ALTER TABLE lines RENAME TO chat_links;
ALTER TABLE chat_links RENAME other TO peer;
ALTER TABLE chat_links RENAME is_drawn TO is_linked;
ALTER TABLE boxes RENAME TO canvas_positions;
ALTER TABLE states RENAME TO agent_states;
ALTER TABLE turns RENAME full TO full_result;

ALTER TABLE deliveries RENAME may_pass TO is_reassignable;
ALTER TABLE prods RENAME TO notifications;
ALTER TABLE notifications RENAME way TO kind;
ALTER TABLE wakes RENAME at TO created_at;
ALTER TABLE wakes RENAME problem TO error;

ALTER TABLE sightings RENAME TO note_impressions;
ALTER TABLE note_impressions RENAME uncounted TO pending_read_count;
ALTER TABLE decisions RENAME stated TO initial_outcome;
ALTER TABLE outcomes RENAME at TO created_at;
ALTER TABLE identities RENAME via TO source_project;

ALTER TABLE claims RENAME stem TO literal_prefix;
ALTER TABLE claims RENAME has_lapsed TO is_expired;
ALTER TABLE lookouts RENAME TO file_watches;
ALTER TABLE file_watches RENAME folders TO directories;
ALTER TABLE edits RENAME at TO edited_at;
ALTER TABLE commits RENAME at TO committed_at;
ALTER TABLE warnings RENAME TO conflict_attempts;
ALTER TABLE conflict_attempts RENAME tries TO attempt_count;
ALTER TABLE conflict_attempts RENAME at TO attempted_at;
ALTER TABLE handoffs RENAME taker TO assignee;
ALTER TABLE heirs RENAME TO chat_successors;
ALTER TABLE chat_successors RENAME heir TO successor;
ALTER TABLE chat_successors RENAME at TO created_at;
ALTER TABLE errands RENAME TO headless_assignments;
ALTER TABLE headless_assignments RENAME was_for TO original_recipient;
ALTER TABLE headless_assignments RENAME reader TO assignee;
ALTER TABLE review_files RENAME outline TO line_checksums;

ALTER TABLE events RENAME at TO created_at;
ALTER TABLE events RENAME what TO description;

ALTER TABLE shares RENAME TO shared_projects;
ALTER TABLE shared_projects RENAME position TO log_position;
ALTER TABLE shared_projects RENAME stamp TO log_stamp;
ALTER TABLE shared_projects RENAME refused TO rejected_count;
ALTER TABLE shared_projects RENAME last_refusal TO last_rejection;
ALTER TABLE arrivals RENAME TO inbound_deliveries;
ALTER TABLE outbox RENAME names TO arguments;
ALTER TABLE outbox RENAME at TO created_at;

DROP INDEX sightings_in_turn;
CREATE INDEX impressions_in_turn ON note_impressions (chat) WHERE is_in_turn;
DROP INDEX uncounted_sightings;
CREATE INDEX pending_impressions ON note_impressions (note) WHERE pending_read_count;
DROP INDEX lookouts_by_claim;
CREATE INDEX file_watches_by_claim ON file_watches (claim);
DROP INDEX stranded_asks;
CREATE INDEX interrupted_asks ON asks (due_at) WHERE outcome IN ('blocked', 'gone');

DROP TRIGGER new_anchor;
CREATE TRIGGER new_file_reference AFTER INSERT ON file_references BEGIN
    INSERT INTO changes SELECT project, 'note', json_array(seq) FROM notes WHERE seq = NEW.note;
END;
DROP VIEW changes;
CREATE VIEW changes (project, kind, arguments) AS SELECT project, kind, arguments FROM outbox;
CREATE TRIGGER enqueue_change INSTEAD OF INSERT ON changes BEGIN
    INSERT INTO outbox (project, kind, arguments)
    SELECT project, NEW.kind, NEW.arguments FROM shared_projects CROSS JOIN projects ON id = project
    WHERE project = NEW.project;
END;

-- The boundaries between an author's own text and the text that NCP appends to it in a review.
ALTER TABLE reviews ADD COLUMN diff_length INTEGER NOT NULL DEFAULT 0;
UPDATE reviews SET diff_length = length(m.text) - instr(m.text, char(10) || 'diff --git ')
FROM messages m WHERE m.seq = reviews.message AND instr(m.text, char(10) || 'diff --git ');

-- A reply ends with one line for each finding and one for the verdict. Each recursion step removes the last line:
-- rtrim() strips every character but a newline from the end, and substr() then drops that newline.
ALTER TABLE verdicts ADD COLUMN comment_length INTEGER NOT NULL DEFAULT 0;
WITH RECURSIVE replies (review, reviewer, text, appended_line_count) AS (
    SELECT v.review, v.reviewer, m.text, json_array_length(v.findings) + 1
    FROM verdicts v JOIN deliveries d ON d.message = v.review AND d.chat = v.reviewer
    JOIN asks a ON a.delivery = d.id JOIN messages m ON m.seq = a.answer
    UNION ALL
    SELECT review, reviewer, substr(text, 1, length(rtrim(text, replace(text, char(10), ''))) - 1),
           appended_line_count - 1
    FROM replies WHERE appended_line_count > 0
)
UPDATE verdicts SET comment_length = length(replies.text) FROM replies
WHERE replies.review = verdicts.review AND replies.reviewer = verdicts.reviewer AND replies.appended_line_count = 0;
