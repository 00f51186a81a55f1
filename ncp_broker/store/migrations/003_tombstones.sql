-- Erasures and revocations, which a restore repeats in an earlier copy of the store. No row holds erased text.
CREATE TABLE tombstones (
    seq        INTEGER PRIMARY KEY,
    kind       TEXT NOT NULL,
    key        TEXT NOT NULL, -- a digest of the record's id and creation time, or the id of a revoked identity
    created_at REAL NOT NULL,
    detail     TEXT NOT NULL, -- JSON: the public key and label of a revoked local identity
    UNIQUE (key, created_at)
) STRICT;

INSERT INTO tombstones (kind, key, created_at, detail)
SELECT 'revocation', id, revoked_at, iif(source_project IS NULL, json_object('public_key', public_key, 'label', label), '')
FROM identities WHERE revoked_at IS NOT NULL;
