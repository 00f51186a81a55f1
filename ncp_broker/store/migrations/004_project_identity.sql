-- A project is identified by `uid`, and its `root` may change. An existing project's uid is its root, so that a store
-- and its backups, which are migrated separately, agree on it, and so that the keys of sync.json remain valid.
ALTER TABLE projects ADD COLUMN uid TEXT NOT NULL DEFAULT '';
UPDATE projects SET uid = root;
CREATE UNIQUE INDEX projects_by_uid ON projects (uid);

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
