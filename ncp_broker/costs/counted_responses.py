"""The model responses whose tokens are counted, so that a transcript which repeats them does not count them again."""

import hashlib

from ncp_broker.store.connection import DatabaseConnection


def register_response(db: DatabaseConnection, project_id: int, response_key: str) -> bool:
    """Record `response_key`, and return whether it is new in the project."""
    digest = hashlib.blake2b(response_key.encode(errors="surrogatepass"), digest_size=8).digest()
    db.execute("INSERT OR IGNORE INTO counted_responses (project, digest) VALUES (?, ?)", (project_id, digest))
    return bool(db.changes())
